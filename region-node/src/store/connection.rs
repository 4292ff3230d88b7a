//! A borrowed connection that returns to its pool only if it is known to be idle.
//!
//! Dropping a query's future does not stop the query. Without this, the next borrower would queue behind it, or find
//! itself inside someone else's transaction.

use std::{sync::Arc, time::Duration};

use deadpool::managed::Object;
use homeward_runtime::Share;
use tokio_postgres::{Row, types::ToSql};

use super::{
    StoreError,
    primary::{Connector, Primary},
};

/// Above the server's statement timeout, so it fires only when the server is silent.
const ANSWER_WITHIN: Duration = Duration::from_secs(6);

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(crate) struct Connection {
    client: Option<Object<Connector>>,
    primary: Arc<Primary>,
    in_doubt: bool,
    in_transaction: bool,
    _turn: Option<Share>,
}

impl Connection {
    pub(super) fn new(client: Object<Connector>, primary: Arc<Primary>) -> Self {
        Self { client: Some(client), primary, in_doubt: false, in_transaction: false, _turn: None }
    }

    pub(super) fn holding(mut self, turn: Share) -> Self {
        self._turn = Some(turn);
        self
    }

    pub(super) async fn query(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, StoreError> {
        let client = self.client.as_ref().expect("taken only on drop");
        self.in_doubt = true;
        let run = async { client.query(&client.prepare_cached(sql).await?, parameters).await };
        let mut result = match tokio::time::timeout(ANSWER_WITHIN, run).await {
            Ok(result) => result.map_err(StoreError::from),
            Err(silence) => Err(silence.into()),
        };
        if !self.in_transaction
            && let Some(xid) = client.take_receipt()
        {
            result = result.and_then(|rows| self.primary.keep_receipt(xid, client).map(|()| rows));
        }
        self.in_doubt = matches!(result, Err(StoreError::Unavailable(_)));
        result
    }

    pub(super) async fn query_one(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Row, StoreError> {
        self.query(sql, parameters).await?.pop().ok_or_else(missing_row)
    }

    /// For a statement that answers each of `calls` with one row, so that no call can get another's.
    pub(super) async fn query_each(
        &mut self,
        calls: usize,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        Some(self.query(sql, parameters).await?).filter(|rows| rows.len() == calls).ok_or_else(missing_row)
    }

    /// Unless `commit` follows, the connection is closed, which rolls back.
    pub(crate) async fn begin(&mut self) -> Result<(), StoreError> {
        self.in_transaction = true;
        self.query("begin", &[]).await.map(drop)
    }

    /// Like `begin`, for reads that must all see one moment.
    pub(crate) async fn begin_snapshot(&mut self) -> Result<(), StoreError> {
        self.in_transaction = true;
        self.query("begin isolation level repeatable read read only", &[]).await.map(drop)
    }

    /// Only if every statement succeeded: Postgres answers a failed transaction's commit without an error.
    pub(crate) async fn commit(&mut self) -> Result<(), StoreError> {
        self.in_transaction = false;
        self.query("commit", &[]).await.map(drop)
    }

    /// Keeps it out of its pool, so that the next borrower looks for the primary anew.
    pub(super) fn discard(&mut self) {
        self.in_doubt = true;
    }

    pub(crate) async fn roll_back(&mut self) -> Result<(), StoreError> {
        self.query("rollback", &[]).await?;
        self.client.iter().for_each(|client| _ = client.take_receipt());
        self.in_transaction = false;
        Ok(())
    }
}

fn missing_row() -> StoreError {
    StoreError::Unavailable("a query did not return the expected rows".to_owned())
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.in_doubt || self.in_transaction {
            drop(self.client.take().map(Object::take));
        }
    }
}

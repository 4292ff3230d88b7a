//! A batch of nothing but plain orders. It writes what `rows` would, and a lone order's commit is quicker this way.

use homeward_proto::levels;
use prost::Message;
use tokio_postgres::Row;

use super::Save;
use crate::store::{Connection, StoreError, column, snapshot};

pub(super) async fn save(connection: &mut Connection, batch: &[&Save]) -> Result<Row, StoreError> {
    let (commands, first) = (column(batch, |save| &*save.command), batch[0]);
    // All plain orders start alike.
    let snapshot = (first.level > levels::FIRST).then(|| snapshot::encode(&first.command.order, first.level));
    connection
        .query_one(
            "select * from save_plain_orders($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)",
            &[
                &column(&commands, |it| i16::from(it.order_id.slot())),
                &column(&commands, |it| it.order_id.uuid()),
                &column(&commands, |it| &it.key.tenant),
                &column(&commands, |it| &it.key.text),
                &column(&commands, |it| &it.fingerprint),
                &column(&commands, |it| it.order.encode_to_vec()),
                &column(batch, |save| save.origin()),
                &column(&commands, |it| &it.progress.traceparent),
                &column(&commands, |it| it.order.total_minor),
                &column(&commands, |it| it.order_id.create_time()),
                &column(&commands, |it| &it.order.currency),
                &column(&commands, |it| it.order.customer_id.as_bytes()),
                &snapshot,
                &first.key_retention.as_secs_f64(),
            ],
        )
        .await
}

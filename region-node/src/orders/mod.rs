//! The order use cases, as their slot's home runs them.

mod sweeper;
mod writer;

use std::time::{Duration, SystemTime};

use homeward_placement::Slot;
use homeward_proto::{
    admin::{GetTimelineResponse, Transition},
    peer::{Done, ReadTimeline, ScanOrders, ScannedOrders},
    v1::{
        CreateOrderRequest, CreateOrderResponse, GetOrderRequest, GetOrderResponse, KeyState, LookupKeyRequest,
        LookupKeyResponse,
    },
};
use homeward_runtime::{
    Stage,
    telemetry::{child, trace_id, traceparent},
};
use prost::Message;
use tracing::Instrument;

pub(crate) use self::sweeper::Sweeper;
use self::writer::Writer;
use crate::{
    commands::Asker,
    declined::Declined,
    domain::{Key, KeyRecord, NewOrder, Operation},
    fenced::SlotWait,
    ids::{no_such_order, parse_id, parse_optional_id},
    metrics::METRICS,
    store::{self, Database, orders::Written},
};

pub(crate) struct Orders {
    region: String,
    database: Database,
    writer: Writer,
}

impl Orders {
    pub(crate) fn start(region: &str, database: Database, retention: Duration, stage: &Stage) -> Self {
        Self { region: region.to_owned(), writer: Writer::start(database.clone(), retention, stage), database }
    }

    /// For an order with no outside step, which is made in one commit.
    pub(crate) async fn create(
        &self,
        request: CreateOrderRequest,
        Asker { actor, deadline }: Asker<'_>,
    ) -> Result<CreateOrderResponse, Declined> {
        let mut new = Box::new(NewOrder::new(request, SystemTime::now())?);
        let origin = Transition {
            actor: actor.to_owned(),
            region: self.region.clone(),
            trace_id: trace_id(),
            command: Operation::Create.name().to_owned(),
            idempotency_key: new.key.clone(),
            key_state: KeyState::Succeeded.into(),
            order_status: new.order.status,
            payment_state: new.order.payment_state,
            ..Transition::default()
        };
        (new.origin, new.traceparent) = (origin.encode_to_vec(), traceparent());
        let wait = SlotWait::new(&self.database, new.id.slot(), deadline);
        let (order, replayed) = loop {
            let written;
            (new, written) =
                self.writer.write(new, deadline).instrument(child(|| tracing::info_span!("commit"))).await?;
            match written {
                Written::Created => break (new.order, false),
                Written::KeyExists(record) => {
                    METRICS.key_conflicts.add(1, &[]);
                    break (record?.replay(&new.fingerprint)?, true);
                }
                Written::FencedOut => Box::pin(wait.until_worth_retrying()).await?,
            }
        };
        Ok(CreateOrderResponse { order: Some(order), replayed, home_region: self.region.clone() })
    }

    pub(crate) async fn get(&self, request: GetOrderRequest) -> Result<GetOrderResponse, Declined> {
        let id = parse_id(&request.order_id)?;
        let order = store::orders::get(&mut self.database.connection().await?, &request.tenant_id, id).await??;
        Ok(GetOrderResponse { order: Some(order.ok_or_else(|| no_such_order(id))?) })
    }

    pub(crate) async fn look_up_key(&self, request: LookupKeyRequest) -> Result<LookupKeyResponse, Declined> {
        let key = Key { tenant: request.tenant_id, operation: Operation::Create, text: request.idempotency_key };
        let record = store::keys::look_up(&mut self.database.connection().await?, &key).await??;
        Ok(LookupKeyResponse {
            state: record.as_ref().map_or(KeyState::NotSeen, KeyRecord::shown_state).into(),
            order_id: record.as_ref().and_then(|record| record.order_id).map(|id| id.to_string()).unwrap_or_default(),
            home_region: self.region.clone(),
            expire_time: record.and_then(|record| record.expire_time).map(Into::into),
        })
    }

    pub(crate) async fn timeline(
        &self,
        ReadTimeline { tenant_id, order_id }: ReadTimeline,
    ) -> Result<GetTimelineResponse, Declined> {
        let id = parse_id(&order_id)?;
        let timeline = store::timeline::read(&mut self.database.connection().await?, id).await??;
        let is_tenants = |found: &GetTimelineResponse| {
            found.order.iter().all(|order| tenant_id.is_empty() || order.tenant_id == tenant_id)
        };
        Ok(timeline.filter(is_tenants).ok_or_else(|| no_such_order(id))?)
    }

    pub(crate) async fn scan(&self, scan: ScanOrders) -> Result<ScannedOrders, Declined> {
        let before = parse_optional_id(&scan.before_order_id)?;
        Ok(store::orders::scan(&mut self.database.connection().await?, &scan, before).await?)
    }

    pub(crate) async fn confirm_home(&self, slot: Slot) -> Result<Done, Declined> {
        store::slots::confirm_home(&mut self.database.connection().await?, slot).await??;
        Ok(Done {})
    }
}

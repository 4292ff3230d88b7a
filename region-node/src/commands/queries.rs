//! Reading orders and keys. Each answer is from a snapshot in which this region is their home.

use homeward_placement::Slot;
use homeward_proto::{
    admin::GetTimelineResponse,
    peer::{Done, ReadTimeline, ScanOrders, ScannedOrders},
    v1::{GetOrderRequest, GetOrderResponse, KeyState, LookupKeyRequest, LookupKeyResponse},
};

use crate::{
    call::{CallError, parse_id, parse_optional_id},
    domain::{Key, KeyRecord, Operation, no_such_order},
    store::{self, Database},
};

pub(crate) struct Queries {
    pub(crate) region: String,
    pub(crate) database: Database,
}

impl Queries {
    pub(crate) async fn get(&self, request: GetOrderRequest) -> Result<GetOrderResponse, CallError> {
        let id = parse_id(&request.order_id)?;
        let order = store::orders::get(&mut self.database.connection().await?, &request.tenant_id, id).await??;
        Ok(GetOrderResponse { order: Some(order.ok_or_else(|| no_such_order(id))?) })
    }

    pub(crate) async fn look_up_key(&self, request: LookupKeyRequest) -> Result<LookupKeyResponse, CallError> {
        let key = Key { tenant: request.tenant_id, operation: Operation::Create, text: request.idempotency_key };
        let record = store::keys::look_up(&mut self.database.connection().await?, &key).await??.record;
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
    ) -> Result<GetTimelineResponse, CallError> {
        let id = parse_id(&order_id)?;
        let timeline = store::timeline::read(&mut self.database.connection().await?, id).await??;
        let is_tenants = |found: &GetTimelineResponse| {
            found.order.iter().all(|order| tenant_id.is_empty() || order.tenant_id == tenant_id)
        };
        Ok(timeline.filter(is_tenants).ok_or_else(|| no_such_order(id))?)
    }

    pub(crate) async fn scan(&self, scan: ScanOrders) -> Result<ScannedOrders, CallError> {
        let before = parse_optional_id(&scan.before_order_id)?;
        Ok(store::orders::scan(&mut self.database.connection().await?, &scan, before).await?)
    }

    pub(crate) async fn confirm_home(&self, slot: Slot) -> Result<Done, CallError> {
        store::slots::confirm_home(&mut self.database.connection().await?, slot).await??;
        Ok(Done {})
    }
}

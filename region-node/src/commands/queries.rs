//! Reading orders and keys. Each answer is from a snapshot in which this region is their home.

use std::sync::Arc;

use homeward_placement::Slot;
use homeward_proto::{
    Reason, Refusal,
    admin::GetTimelineResponse,
    levels,
    peer::{Done, ReadTimeline, ScanCommandKeys, ScanOrders, ScannedCommandKeys, ScannedOrders},
    v1::{GetOrderRequest, GetOrderResponse, KeyState, LookupKeyRequest, LookupKeyResponse, Order, OrderStatus},
};

use crate::{
    call::{CallError, parse_id, parse_optional_id},
    domain::{Key, KeyRecord, Operation, money, no_such_order},
    ownership::membership::Membership,
    store::{self, Database},
};

pub(crate) struct Queries {
    pub(crate) membership: Arc<Membership>,
    pub(crate) database: Database,
}

impl Queries {
    pub(crate) async fn get(&self, request: GetOrderRequest) -> Result<GetOrderResponse, CallError> {
        let id = parse_id(&request.order_id)?;
        let mut connection = self.database.read_connection(&request.tenant_id).await?;
        let mut order = store::orders::get(&mut connection, Some(&request.tenant_id), id).await??;
        if order.is_none() {
            let deleted = |status: OrderStatus| {
                let refusal =
                    Refusal::new(Reason::OrderNotFound, format!("order {id} was deleted after its retention"));
                refusal.with("order_id", id).with(Refusal::FINAL_STATUS, status.name())
            };
            let final_status = store::orders::final_status(&mut connection, &request.tenant_id, id).await??;
            return Err(final_status.map_or_else(|| no_such_order(id), deleted).into());
        }
        self.fill_in(&mut order);
        Ok(GetOrderResponse { order })
    }

    /// So that an order of release 1 reads like any other.
    fn fill_in<'a>(&self, orders: impl IntoIterator<Item = &'a mut Order>) {
        if self.membership.database_level() > levels::FIRST {
            orders.into_iter().for_each(money::fill_in_sums);
        }
    }

    pub(crate) async fn look_up_key(&self, request: LookupKeyRequest) -> Result<LookupKeyResponse, CallError> {
        let order = parse_optional_id(&request.order_id)?;
        let operations = order.map_or(vec![Operation::Create], |order| Operation::all_on(order).into());
        let key_of =
            |operation| Key { tenant: request.tenant_id.clone(), operation, text: request.idempotency_key.clone() };
        let is_meant = |operation: &Operation| {
            request.command.is_empty() || request.command.eq_ignore_ascii_case(operation.name())
        };
        let keys: Vec<_> = operations.into_iter().filter(is_meant).map(key_of).collect();
        if keys.is_empty() {
            return Err(Refusal::invalid("command", "must be cancel, status, refund, capture or amend").into());
        }
        let mut found =
            store::keys::look_up_any(&mut self.database.read_connection(&request.tenant_id).await?, &keys).await??;
        if found.len() > 1 {
            let names: Vec<_> = found.iter().map(|(operation, _)| operation.name()).collect();
            return Err(Refusal::invalid("command", format!("must choose among {}", names.join(", "))).into());
        }
        let (operation, record) = found.pop().unzip();
        Ok(LookupKeyResponse {
            state: record.as_ref().map_or(KeyState::NotSeen, KeyRecord::shown_state).into(),
            order_id: record.as_ref().and_then(|record| record.order_id).map(|id| id.to_string()).unwrap_or_default(),
            home_region: self.membership.region().to_owned(),
            expire_time: record.and_then(|record| record.expire_time).map(Into::into),
            command: operation.filter(|_| order.is_some()).map_or("", Operation::name).to_owned(),
        })
    }

    pub(crate) async fn scan_command_keys(&self, scan: ScanCommandKeys) -> Result<ScannedCommandKeys, CallError> {
        Ok(store::keys::scan_commands(&mut self.database.listing_connection(&scan.tenant_id).await?, &scan).await?)
    }

    pub(crate) async fn timeline(
        &self,
        ReadTimeline { tenant_id, order_id }: ReadTimeline,
    ) -> Result<GetTimelineResponse, CallError> {
        let id = parse_id(&order_id)?;
        let timeline = store::timeline::read(&mut self.database.read_connection(&tenant_id).await?, id).await??;
        let is_tenants = |found: &GetTimelineResponse| {
            found.order.iter().all(|order| tenant_id.is_empty() || order.tenant_id == tenant_id)
        };
        let mut timeline = timeline.filter(is_tenants).ok_or_else(|| no_such_order(id))?;
        self.fill_in(&mut timeline.order);
        Ok(timeline)
    }

    pub(crate) async fn scan(&self, scan: ScanOrders) -> Result<ScannedOrders, CallError> {
        let range = (parse_optional_id(&scan.from_order_id)?, parse_optional_id(&scan.before_order_id)?);
        let has_every_index = !self.membership.lacks_indexes();
        let scanned = store::orders::scan(
            &mut self.database.listing_connection(&scan.tenant_id).await?,
            &scan,
            range,
            has_every_index,
        )
        .await?;
        let mut scanned = scanned.ok_or_else(|| levels::backfill_pending("this filter"))?;
        self.fill_in(&mut scanned.orders);
        Ok(scanned)
    }

    pub(crate) async fn confirm_home(&self, tenant: &str, slot: Slot) -> Result<Done, CallError> {
        store::slots::confirm_home(&mut self.database.read_connection(tenant).await?, slot).await??;
        Ok(Done {})
    }
}

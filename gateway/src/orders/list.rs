//! `ListOrders`: every region's newest orders, merged into one page.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use homeward_client::Homes;
use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    peer::{ScanOrders, ScannedOrders},
    v1::{ListOrdersRequest, ListOrdersResponse, OrderStatus},
    validation::Faults,
};
use prost::Message;
use tokio::time::Instant;

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 1000;
/// A page ends with the order that passes this, far below the 4 MiB that stock clients accept.
const PAGE_BYTES: u32 = 1 << 20;
/// Beyond a region's share of a page. Orders that are spread at random seldom need more.
const SPARE_ORDERS: u32 = 64;
/// How long a partial listing waits for a region.
const PART_WITHIN: Duration = Duration::from_secs(3);

pub(crate) async fn list_orders(
    homes: &Homes,
    request: &ListOrdersRequest,
    deadline: Instant,
) -> Result<ListOrdersResponse, Refusal> {
    let mut faults = Faults::default();
    faults.identifier("tenant_id", &request.tenant_id);
    faults.unless(request.page_size >= 0, "page_size", "must not be negative");
    faults.unless(OrderStatus::try_from(request.status).is_ok(), "status", "is not an order status");
    faults.page_token(&request.page_token);
    faults.optional_name("customer_id", &request.customer_id);
    faults.optional_name("provider_reference", &request.provider_reference);
    let (start, end) = (faults.time("start_time", request.start_time), faults.time("end_time", request.end_time));
    faults.unless(start.zip(end).is_none_or(|(start, end)| start <= end), "end_time", "must not be before start_time");
    faults.finish()?;

    let max_orders = match request.page_size.unsigned_abs() {
        0 => DEFAULT_PAGE_SIZE,
        size => size.min(MAX_PAGE_SIZE),
    };
    let before = request.page_token.parse().ok().into_iter().chain(end.map(first_id_from)).min();
    let text = |id: Option<OrderId>| id.map(|id| id.to_string()).unwrap_or_default();
    let scan = |max_orders, slots| ScanOrders {
        tenant_id: request.tenant_id.clone(),
        slots,
        from_order_id: text(start.map(first_id_from)),
        before_order_id: text(before),
        status: request.status,
        customer_id: request.customer_id.clone(),
        provider_reference: request.provider_reference.clone(),
        max_orders,
        max_bytes: PAGE_BYTES,
    };
    let now = Instant::now();
    let deadline = match request.allow_partial {
        true => now + PART_WITHIN.min(deadline.saturating_duration_since(now) / 2),
        false => deadline,
    };
    // A region most likely has only its share of a large page. If that falls short, it is asked for all.
    let likely = |slots: Vec<u32>| {
        scan(max_orders.min(max_orders * slots.len() as u32 / Slot::COUNT as u32 + SPARE_ORDERS), slots)
    };
    let mut parts = homes.fan_out(likely, |part| &part.missing, deadline).await?;
    if max_orders > SPARE_ORDERS && parts.gaps.is_empty() && !fill_a_page(&parts.answers, max_orders as usize) {
        parts = homes.fan_out(|slots| scan(max_orders, slots), |part| &part.missing, deadline).await?;
    }
    let region_in = |gap: Refusal| match gap.details.get("home_region") {
        Some(region)
            if request.allow_partial
                && gap.reason() != Reason::UpgradePending
                && gap.reason().retry_after().is_some() =>
        {
            Ok(region.clone())
        }
        _ => Err(gap),
    };
    let unreachable = parts.gaps.into_iter().map(region_in).collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect();
    Ok(ListOrdersResponse { unreachable, ..merge(parts.answers, max_orders as usize) })
}

/// Ids sort by the whole millisecond that is their order's `create_time`.
fn first_id_from(time: SystemTime) -> OrderId {
    OrderId::in_sequence(Slot::FIRST, time + Duration::from_nanos(999_999), 0)
}

/// Below the last order of a part that was cut short, that region may hold orders that it did not send.
fn horizon_of(parts: &[ScannedOrders]) -> Option<&String> {
    parts.iter().filter(|part| part.more).filter_map(|part| part.orders.last()).map(|last| &last.id).max()
}

fn fill_a_page(parts: &[ScannedOrders], page_size: usize) -> bool {
    let Some(horizon) = horizon_of(parts) else { return true };
    let usable = || parts.iter().flat_map(|part| &part.orders).filter(|order| order.id >= *horizon);
    usable().count() >= page_size || usable().map(Message::encoded_len).sum::<usize>() >= PAGE_BYTES as usize
}

fn merge(parts: Vec<ScannedOrders>, page_size: usize) -> ListOrdersResponse {
    let horizon = horizon_of(&parts).cloned();
    let mut orders: Vec<_> = parts.into_iter().flat_map(|part| part.orders).collect();
    orders.sort_unstable_by(|a, b| b.id.cmp(&a.id));

    let mut bytes = 0;
    let fitting = orders.iter().take(page_size).take_while(|order| {
        let has_room = bytes < PAGE_BYTES as usize;
        bytes += order.encoded_len();
        has_room && horizon.as_ref().is_none_or(|horizon| order.id >= *horizon)
    });
    let count = fitting.count();
    let more = horizon.is_some() || count < orders.len();
    orders.truncate(count);
    let next_page_token = orders.last().filter(|_| more).map(|last| last.id.clone()).unwrap_or_default();
    ListOrdersResponse { orders, next_page_token, unreachable: Vec::new() }
}

#[cfg(test)]
mod tests {
    use homeward_proto::v1::Order;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pages_neither_skip_nor_repeat_wherever_a_region_cuts_its_part(
            region_of in prop::collection::vec(0..3usize, 0..60),
            part_limits in [1..9usize, 1..9usize, 1..9usize],
            page_size in 1..9usize,
        ) {
            let id = |number: usize| format!("{number:03}");
            let (mut listed, mut before) = (Vec::new(), "999".to_owned());
            while !before.is_empty() {
                let part = |region: usize| {
                    let mut ids = (0..region_of.len()).rev().filter(|&n| region_of[n] == region && id(n) < before);
                    let orders = ids.by_ref().take(part_limits[region]).map(|n| Order { id: id(n), ..Order::default() });
                    ScannedOrders { orders: orders.collect(), more: ids.next().is_some(), missing: Vec::new() }
                };
                let page = merge((0..3).map(part).collect(), page_size);
                prop_assert!(page.orders.len() <= page_size);
                listed.extend(page.orders.into_iter().map(|order| order.id));
                before = page.next_page_token;
            }
            prop_assert_eq!(listed, (0..region_of.len()).rev().map(id).collect::<Vec<_>>());
        }
    }
}

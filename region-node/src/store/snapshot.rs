//! An order as it was at some version, for an event or for a key's answer.
//!
//! Most of an order changes only by an amendment, which is rare. So from level 2 on, a snapshot is an `Order` with only the
//! other fields, and the rest comes from the order's own row. One that has an id is whole: release 1 stores and expects
//! those, and an amended order needs them.

use homeward_proto::{levels, v1::Order};
use prost::Message;

use super::{StoreError, decode};

pub(super) fn encode(order: &Order, level: u32) -> Vec<u8> {
    if level == levels::FIRST || order.amend_time.is_some() {
        return order.encode_to_vec();
    }
    // Without a time, all plain orders start with the same snapshot.
    let update_time = order.update_time.filter(|_| order.update_time != order.create_time);
    Order { update_time, ..changing_part_over(order, Order::default()) }.encode_to_vec()
}

/// `unamended` is the order's document at any version before its first amendment.
pub(super) fn read(snapshot: &[u8], unamended: Option<&[u8]>) -> Result<Order, StoreError> {
    let snapshot = decode::<Order>(snapshot)?;
    if !snapshot.id.is_empty() {
        return Ok(snapshot);
    }
    let document = unamended.ok_or_else(|| StoreError::Rejected("a key or an event has no order".to_owned()))?;
    let order = changing_part_over(&snapshot, decode(document)?);
    Ok(Order { update_time: order.update_time.or(order.create_time), ..order })
}

/// `erased` is the order as its erasure has left it.
pub(super) fn erase(snapshot: &[u8], erased: &Order) -> Result<Vec<u8>, StoreError> {
    let mut snapshot = decode::<Order>(snapshot)?;
    snapshot.remove_personal_data();
    snapshot.erase_time = erased.erase_time.filter(|_| !snapshot.id.is_empty());
    Ok(snapshot.encode_to_vec())
}

/// Every field is named, so that whoever adds one must say whether it can change.
fn changing_part_over(changing: &Order, fixed: Order) -> Order {
    Order {
        status: changing.status,
        version: changing.version,
        payment_state: changing.payment_state,
        provider_reference: changing.provider_reference.clone(),
        captured_minor: changing.captured_minor,
        refunded_minor: changing.refunded_minor,
        refunds: changing.refunds.clone(),
        dispute_state: changing.dispute_state,
        failure_reason: changing.failure_reason.clone(),
        decline_code: changing.decline_code.clone(),
        cancel_reason: changing.cancel_reason.clone(),
        tracking: changing.tracking.clone(),
        update_time: changing.update_time,
        amend_time: changing.amend_time,
        hold: changing.hold,

        id: fixed.id,
        tenant_id: fixed.tenant_id,
        customer_id: fixed.customer_id,
        currency: fixed.currency,
        items: fixed.items,
        adjustments: fixed.adjustments,
        total_minor: fixed.total_minor,
        metadata: fixed.metadata,
        shipping_address: fixed.shipping_address,
        client_reference: fixed.client_reference,
        create_time: fixed.create_time,
        provider_account: fixed.provider_account,
        erase_time: fixed.erase_time,
    }
}

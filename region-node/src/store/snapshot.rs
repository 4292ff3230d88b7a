//! An order as it was at some version, for an event or for a key's answer.
//!
//! Most of an order never changes. So from level 2 on, a snapshot is an `Order` with only the fields that do, and the
//! rest comes from the order's own row. One that has an id is whole, as release 1 stores and expects them.

use homeward_proto::{levels, v1::Order};
use prost::Message;

use super::{StoreError, decode};

pub(super) fn encode(order: &Order, level: u32) -> Vec<u8> {
    if level == levels::FIRST {
        return order.encode_to_vec();
    }
    // Every field is named, so that whoever adds one must say whether it can change.
    let Order {
        status,
        version,
        payment_state,
        ref provider_reference,
        id: _,
        tenant_id: _,
        customer_id: _,
        currency: _,
        items: _,
        total_minor: _,
        metadata: _,
        client_reference: _,
        create_time: _,
    } = *order;
    let provider_reference = provider_reference.clone();
    Order { status, version, payment_state, provider_reference, ..Order::default() }.encode_to_vec()
}

/// `document` is the order's, at any version.
pub(super) fn read(snapshot: &[u8], document: Option<&[u8]>) -> Result<Order, StoreError> {
    let snapshot = decode::<Order>(snapshot)?;
    if !snapshot.id.is_empty() {
        return Ok(snapshot);
    }
    let document = document.ok_or_else(|| StoreError::Rejected("a key or an event has no order".to_owned()))?;
    let Order { status, version, payment_state, provider_reference, .. } = snapshot;
    Ok(Order { status, version, payment_state, provider_reference, ..decode(document)? })
}

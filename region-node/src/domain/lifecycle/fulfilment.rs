//! `UpdateOrderStatus` and `AmendOrder`.

use homeward_proto::{
    Reason, Refusal,
    v1::{AmendOrderRequest, OrderStatus, PaymentState},
    validation::MAX_METADATA_ENTRIES,
};

use crate::domain::{Command, Decision};

/// As much as one request can bring.
const MAX_METADATA_BYTES: usize = 256 * 1024;

impl Command {
    pub(super) fn advance_to(&mut self, wanted: OrderStatus, tracking: &str) -> Decision {
        use OrderStatus::{Confirmed, Delivered, Shipped};
        match (self.order.status(), self.order.payment_state(), wanted) {
            (Confirmed, PaymentState::Refunded, Shipped) => self.refuse_to_ship_refunded(),
            // The capture is also the proof that the hold has not expired.
            (Confirmed, PaymentState::Authorized, Shipped) => {
                tracking.clone_into(&mut self.progress.tracking);
                self.send_capture("to ship it".to_owned())
            }
            (Confirmed, _, Shipped) | (Shipped, _, Delivered) => {
                self.record_status(wanted, tracking);
                self.commit("new status")
            }
            _ => self.refuse_transition(wanted),
        }
    }

    pub(super) fn record_status(&mut self, status: OrderStatus, tracking: &str) {
        if !tracking.is_empty() {
            tracking.clone_into(&mut self.order.tracking);
        }
        let event = if status == OrderStatus::Shipped { "shipped" } else { "delivered" };
        self.succeed(status, self.order.payment_state(), event);
    }

    pub(super) fn refuse_to_ship_refunded(&mut self) -> Decision {
        self.refuse_as(Reason::InvalidTransition, "an order that is fully refunded cannot ship".to_owned())
    }

    pub(super) fn refuse_transition(&mut self, wanted: OrderStatus) -> Decision {
        let why = format!("an order that is {} cannot become {}", self.order.status().name(), wanted.name());
        self.refuse_as(Reason::InvalidTransition, why)
    }

    pub(super) fn amend(&mut self, amendment: &AmendOrderRequest) -> Result<Decision, Refusal> {
        let (status, version) = (self.order.status(), self.order.version);
        if status != OrderStatus::Confirmed {
            let why = format!("an order that is {} cannot be amended", status.name());
            return Ok(self.refuse_as(Reason::InvalidTransition, why));
        }
        // Nothing would link the new address to its customer, so it could never be erased.
        if self.order.erase_time.is_some() {
            let why = "an order whose customer was erased cannot be amended".to_owned();
            return Ok(self.refuse_as(Reason::InvalidTransition, why));
        }
        if let Some(expected) = amendment.expected_version.filter(|&expected| expected != version) {
            let why = format!("the order is at version {version}, not {expected}");
            return Ok(self.refuse_as(Reason::InvalidTransition, why));
        }
        let metadata = &mut self.order.metadata;
        for (key, value) in &amendment.metadata {
            drop(if value.is_empty() { metadata.remove(key) } else { metadata.insert(key.clone(), value.clone()) });
        }
        let bytes: usize = metadata.iter().map(|(key, value)| key.len() + value.len()).sum();
        if metadata.len() > MAX_METADATA_ENTRIES || bytes > MAX_METADATA_BYTES {
            let why = format!("would give the order more than {MAX_METADATA_ENTRIES} entries, or more than 256 KiB");
            return Err(Refusal::invalid("metadata", why));
        }
        if amendment.shipping_address.is_some() {
            self.order.shipping_address.clone_from(&amendment.shipping_address);
        }
        self.succeed(status, self.order.payment_state(), "amended");
        Ok(self.commit(match (amendment.shipping_address.is_some(), amendment.metadata.is_empty()) {
            (true, true) => "new address",
            (true, false) => "new address and metadata",
            (false, _) => "new metadata",
        }))
    }
}

//! What counts as a customer's personal data, and how a customer is named without it.

use sha2::{Digest, Sha256};

use crate::{admin::DeadLetter, v1::Order};

/// In the text of a failure, this and a status come before whatever the consumer said.
pub const WEBHOOK_ANSWERED: &str = "the webhook answered ";

/// This is a stored format, which `customer_digest()` in SQL repeats.
pub fn customer_digest(customer_id: &str) -> Vec<u8> {
    Sha256::digest(customer_id)[..16].to_vec()
}

/// From a timeline's note. Those that begin a cancel or a refund end in the caller's reason.
pub fn remove_reason(note: &mut String) {
    if note.starts_with("cancel: ") || note.starts_with("refund rf_") {
        note.truncate(note.find(": ").unwrap_or(note.len()));
    }
}

impl Order {
    /// Every field is named, so that whoever adds one must say whether it is personal.
    pub fn remove_personal_data(&mut self) {
        let Self {
            customer_id,
            metadata,
            shipping_address,
            tracking,
            cancel_reason,
            refunds,

            id: _,
            tenant_id: _,
            currency: _,
            items: _,
            total_minor: _,
            client_reference: _,
            status: _,
            version: _,
            create_time: _,
            payment_state: _,
            provider_reference: _,
            adjustments: _,
            captured_minor: _,
            refunded_minor: _,
            dispute_state: _,
            failure_reason: _,
            decline_code: _,
            update_time: _,
            amend_time: _,
            hold: _,
            provider_account: _,
            erase_time: _,
        } = self;
        (*customer_id, *metadata, *shipping_address, *tracking, *cancel_reason) = Default::default();
        refunds.iter_mut().for_each(|refund| refund.reason.clear());
    }
}

impl DeadLetter {
    /// A consumer's answer may quote the event.
    pub fn remove_personal_data(&mut self) {
        for text in [&mut self.error, &mut self.replay_error] {
            let status = text.find(WEBHOOK_ANSWERED).unwrap_or(text.len());
            text.truncate(text[status..].find(": ").map_or(text.len(), |length| status + length));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The digits are those of `printf ada@example.com | sha256sum`.
    #[test]
    fn a_customers_digest_never_changes() {
        let digest: String = customer_digest("ada@example.com").iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(digest, "b5fc85e55755f9e0d030a10ab4429b6b");
    }

    #[test]
    fn a_dead_letter_keeps_its_errors_without_the_consumers_words() {
        for (error, kept) in [
            ("the webhook answered HTTP 400: no such user: ada", "the webhook answered HTTP 400"),
            ("a repair of: the webhook answered HTTP 400: ada", "a repair of: the webhook answered HTTP 400"),
            ("HTTP 500: the webhook answered HTTP 500", "HTTP 500: the webhook answered HTTP 500"),
            ("items: is required", "items: is required"),
        ] {
            let mut letter = DeadLetter { error: error.into(), replay_error: error.into(), ..DeadLetter::default() };
            letter.remove_personal_data();
            assert_eq!([letter.error, letter.replay_error], [kept; 2]);
        }
    }
}

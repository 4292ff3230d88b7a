//! What an erasure leaves of each thing that is stored about an order.

use std::time::SystemTime;

use homeward_proto::{
    admin::{DeadLetter, LetterState},
    peer::Progress,
    personal_data::remove_reason,
    v1::Order,
};

use super::money;

/// The new version shuts out any command that read the order before.
pub(crate) fn erase_order(order: &mut Order, now: SystemTime) {
    money::fill_in_sums(order);
    order.remove_personal_data();
    (order.version, order.update_time, order.erase_time) = (order.version + 1, Some(now.into()), Some(now.into()));
}

pub(crate) fn erase_progress(progress: &mut Progress) {
    (progress.payment, progress.imported, progress.tracking) = Default::default();
    remove_reason(&mut progress.evidence);
}

/// A command cannot be run without its payload, so one that is open is discarded.
pub(crate) fn erase_letter(letter: &mut DeadLetter) {
    letter.remove_personal_data();
    if !letter.subscription.is_empty() {
        return;
    }
    // The parser's words may name a key of the metadata.
    letter.error.clone_from(&letter.cause);
    if letter.is_open() {
        letter.set_state(LetterState::Discarded);
        (letter.closed_by, letter.close_reason) = ("erasure".to_owned(), "its customer was erased".to_owned());
    }
}

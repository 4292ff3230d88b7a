//! The audit's result: a pure function of the callers' record and the stored rows.

use std::{collections::BTreeMap, fmt};

use homeward_placement::Slot;
use serde::Serialize;

use super::{
    checks::{Check, KeyHistory},
    events::EventLag,
    stored::{Row, Source, Stored},
};
use crate::load::{Record, answer::Answer, record::KeyNumber};

const EXAMPLES_PER_CHECK: u64 = 3;
const SKIPPED_WITHOUT_DATABASES: [&str; 3] =
    ["every order has its key record", "every order has one created event", "every slot has one home"];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verdict {
    /// For each check that was made, how many keys or slots failed it.
    #[serde(flatten)]
    pub counts: BTreeMap<Check, u64>,
    #[serde(flatten)]
    pub event_lag: Option<EventLag>,
    pub skipped_checks: Vec<&'static str>,
    /// The first few of each kind.
    pub violations: Vec<Violation>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    pub check: Check,
    /// A key or a slot.
    pub subject: String,
    pub history: Vec<String>,
}

impl Verdict {
    pub fn passed(&self) -> bool {
        self.violations.is_empty()
    }

    /// Adds what `Chaos::heal` gave up on.
    #[must_use]
    pub fn with_unfinished(mut self, unfinished: Vec<String>) -> Self {
        self.counts.entry(Check::Unfinished).or_default();
        unfinished.into_iter().for_each(|what| self.add(Check::Unfinished, what, Vec::new));
        self
    }

    pub(super) fn of(record: &Record, stored: &Stored) -> Self {
        let has_every_table = matches!(stored.source, Source::Databases(_));
        let lacks_charges = record.terms.has_payments() && !stored.has_charges;
        let is_possible = |check: &Check| {
            (has_every_table || !check.needs_databases())
                && !(lacks_charges && check.needs_provider())
                && (record.terms.has_sums() || !check.needs_sums())
                && (record.terms.has_events || !check.needs_consumer())
        };
        let checks: Vec<_> = Check::ALL.into_iter().filter(is_possible).collect();
        let mut verdict = Self {
            counts: checks.iter().map(|&check| (check, 0)).collect(),
            event_lag: None,
            skipped_checks: Vec::new(),
            violations: Vec::new(),
        };
        verdict.skipped_checks.extend(SKIPPED_WITHOUT_DATABASES.into_iter().filter(|_| !has_every_table));
        verdict.skipped_checks.extend(lacks_charges.then_some("every paid order has one charge"));

        verdict.skipped_checks.extend((record.terms.has_events && !has_every_table).then_some("every event arrived"));
        let mut holders = BTreeMap::<usize, Vec<_>>::new();
        let answers = ByKey::new(&record.answers, |answer| answer.key);
        let rows = ByKey::new(&stored.rows, |row| row.key);
        for (number, key) in record.keys.iter().enumerate() {
            let slot = Slot::of_key(&record.tenant, key);
            let history = KeyHistory {
                slot,
                answers: answers.of(number),
                rows: rows.of(number),
                is_paid: record.terms.payment(number).is_some(),
                is_hold: record.terms.payment(number).is_some_and(|payment| payment.capture_later),
                has_every_table,
            };
            if let Some(reference) = record.terms.reference(number) {
                holders.entry(reference).or_default().extend(history.confirmed());
            }
            for &check in checks.iter().filter(|&&check| history.fails(check)) {
                verdict.add(check, format_args!("key {key} in slot {slot}"), || in_words(record, &history));
            }
        }
        for (reference, orders) in holders.into_iter().filter(|(_, orders)| orders.len() > 1) {
            let name = record.stamp.customer_id(reference);
            verdict.add(Check::DuplicateReferences, format_args!("reference {name}"), || {
                vec![format!("confirmed: {orders:?}")]
            });
        }
        if let Source::Databases(homes) = &stored.source {
            for (slot, regions) in homes.without_exactly_one() {
                verdict
                    .add(Check::WrongSlotHomes, format_args!("slot {slot}"), || vec![format!("live in {regions:?}")]);
            }
        }
        verdict
    }

    pub(in crate::load) fn add(
        &mut self,
        check: Check,
        subject: impl fmt::Display,
        history: impl FnOnce() -> Vec<String>,
    ) {
        let count = self.counts.entry(check).or_default();
        *count += 1;
        if *count <= EXAMPLES_PER_CHECK {
            self.violations.push(Violation { check, subject: subject.to_string(), history: history() });
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.check.description())?;
        self.history.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

fn in_words(record: &Record, history: &KeyHistory) -> Vec<String> {
    let heard = history.answers.iter().map(|&&Answer { intent, entrance, sent_ms, answered_ms, outcome, .. }| {
        let outcome = outcome.map_or_else(|failure| failure.name().to_owned(), |success| success.to_string());
        format!("{sent_ms} to {answered_ms} ms, {intent:?} call at {}: {outcome}", record.entrance_names[entrance])
    });
    let stored = history.rows.iter().map(|Row { table, order_id, slot, place, .. }| {
        format!("stored in {place}, slot {slot}: {table:?} of {order_id}")
    });
    heard.chain(stored).collect()
}

/// A sorted list, because a map of lists would allocate for each of millions of keys.
struct ByKey<'a, T> {
    items: Vec<&'a T>,
    key_of: fn(&T) -> KeyNumber,
}

impl<'a, T> ByKey<'a, T> {
    fn new(items: &'a [T], key_of: fn(&T) -> KeyNumber) -> Self {
        let mut items: Vec<_> = items.iter().collect();
        items.sort_by_key(|item| key_of(item));
        Self { items, key_of }
    }

    fn of(&self, key: KeyNumber) -> &[&'a T] {
        let [start, end] = [key, key + 1].map(|bound| self.items.partition_point(|item| (self.key_of)(item) < bound));
        &self.items[start..end]
    }
}

#[cfg(test)]
mod tests;

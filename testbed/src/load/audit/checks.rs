//! The promises that the audit checks, and when one key's history breaks each.

use std::collections::BTreeSet;

use homeward_placement::Slot;
use homeward_proto::Reason;
use serde::Serialize;
use uuid::Uuid;

use super::stored::{Row, Sums, Table};
use crate::load::{
    answer::{Answer, Failure, Intent, Success},
    terms::RACING_REFUNDS,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Duplicates,
    Lost,
    DifferingAnswers,
    AcceptedChanges,
    RepeatedFirstAnswers,
    FalseNotFound,
    WrongEvents,
    WrongSlotHomes,
    WrongCharges,
    WrongSums,
    WrongRefunds,
    DuplicateReferences,
    MissingEvents,
    MisorderedEvents,
    RepeatedEffects,
    /// These two are about claims.
    RepeatedWork,
    DifferingResults,
    /// Only after chaos, which waits for the cluster to settle.
    Unfinished,
}

impl Check {
    pub(super) const ALL: [Self; 15] = [
        Self::Duplicates,
        Self::Lost,
        Self::DifferingAnswers,
        Self::AcceptedChanges,
        Self::RepeatedFirstAnswers,
        Self::FalseNotFound,
        Self::WrongEvents,
        Self::WrongSlotHomes,
        Self::WrongCharges,
        Self::WrongSums,
        Self::WrongRefunds,
        Self::DuplicateReferences,
        Self::MissingEvents,
        Self::MisorderedEvents,
        Self::RepeatedEffects,
    ];

    pub(super) fn needs_databases(self) -> bool {
        matches!(self, Self::WrongEvents | Self::WrongSlotHomes | Self::MissingEvents)
    }

    pub(super) fn needs_provider(self) -> bool {
        matches!(self, Self::WrongCharges | Self::WrongSums | Self::WrongRefunds)
    }

    pub(super) fn needs_sums(self) -> bool {
        matches!(self, Self::WrongSums | Self::WrongRefunds)
    }

    pub(super) fn needs_consumer(self) -> bool {
        matches!(self, Self::MissingEvents | Self::MisorderedEvents | Self::RepeatedEffects)
    }

    /// What a violation is.
    pub fn description(self) -> &'static str {
        match self {
            Self::Duplicates => "a second order for a key, or one with no key record",
            Self::Lost => "an acknowledged order or change that is not at its home",
            Self::DifferingAnswers => "answers for one key that differ, or that its order belies",
            Self::AcceptedChanges => "a changed payload that was accepted",
            Self::RepeatedFirstAnswers => "two answers that both claim not to be a replay",
            Self::FalseNotFound => "ORDER_NOT_FOUND for an acknowledged order",
            Self::WrongEvents => "a confirmed order without exactly one created event",
            Self::WrongSlotHomes => "a slot without exactly one home",
            Self::WrongCharges => "a paid order without exactly one charge, or a charge for another order",
            Self::WrongSums => "an order whose hold, capture or refunds differ from the provider's",
            Self::WrongRefunds => "a refund that was made twice, or not as its answer said",
            Self::DuplicateReferences => "a second confirmed order for a reference",
            Self::MissingEvents => "an event that did not reach the consumer",
            Self::MisorderedEvents => "an event that arrived before an earlier one of its order",
            Self::RepeatedEffects => "an event that had its effect twice",
            Self::RepeatedWork => "a claim's work, or a request through the proxy, that was done twice",
            Self::DifferingResults => "an answer for a claim that is not the result of its work",
            Self::Unfinished => "a command, a claim, a move or a dead letter that did not finish after the faults",
        }
    }
}

/// All that was heard and all that is stored for one key.
pub(super) struct KeyHistory<'a> {
    pub(super) slot: Slot,
    pub(super) answers: &'a [&'a Answer],
    pub(super) rows: &'a [&'a Row<'a>],
    pub(super) is_paid: bool,
    /// Its money may be released without ever being charged.
    pub(super) is_hold: bool,
    /// False if key records and events could not be read.
    pub(super) has_every_table: bool,
}

impl KeyHistory<'_> {
    pub(super) fn fails(&self, check: Check) -> bool {
        match check {
            Check::Duplicates => self.stored(Table::Order).count() > 1 || self.has_order_without_key_record(),
            Check::Lost => self.promised_orders().any(|id| !self.is_at_home(id)) || self.has_lost_a_change(),
            Check::DifferingAnswers => self.answers_differ(),
            Check::AcceptedChanges => self.answers.iter().any(|answer| {
                answer.intent == Intent::ChangedPayload
                    && matches!(answer.outcome, Ok(Success::Order { .. } | Success::Failed { .. }))
            }),
            Check::RepeatedFirstAnswers => {
                self.successes().filter(|success| matches!(success, Success::Order { replayed: false, .. })).count() > 1
            }
            Check::FalseNotFound => self.refused_with(Reason::OrderNotFound).next().is_some(),
            Check::WrongEvents => self.confirmed() != self.sorted(Table::CreatedEvent),
            Check::WrongCharges => {
                // A pending order may have been charged already, once.
                let (charges, is_open) = (self.sorted(Table::Charge), self.stored(Table::Pending).next().is_some());
                if is_open {
                    charges.len() > 1
                } else if self.is_hold {
                    !charges.is_empty() && charges != self.confirmed()
                } else {
                    charges != if self.is_paid { self.confirmed() } else { Vec::new() }
                }
            }
            Check::WrongSums => self.sums_differ(),
            Check::WrongRefunds => RACING_REFUNDS.into_iter().any(|amount| self.is_wrongly_refunded(amount)),
            Check::MissingEvents => self
                .rows
                .iter()
                .filter_map(|row| row.table.event_version())
                .any(|version| !self.effects().contains(&version)),
            Check::MisorderedEvents => {
                let mut seen = BTreeSet::new();
                !self.effects().into_iter().filter(|&version| seen.insert(version)).is_sorted()
            }
            Check::RepeatedEffects => BTreeSet::from_iter(self.effects()).len() < self.effects().len(),
            // Not properties of one key.
            Check::WrongSlotHomes
            | Check::DuplicateReferences
            | Check::RepeatedWork
            | Check::DifferingResults
            | Check::Unfinished => false,
        }
    }

    /// The version of each event that the consumer acted on, in that order.
    fn effects(&self) -> Vec<i64> {
        self.rows
            .iter()
            .filter_map(|row| if let Table::Effect { version } = row.table { Some(version) } else { None })
            .collect()
    }

    /// An intent that moved no money has no row.
    fn sums_differ(&self) -> bool {
        let theirs =
            self.rows.iter().filter_map(|row| if let Table::ProviderSums(it) = row.table { Some(it) } else { None });
        let ours = self.rows.iter().find_map(|row| if let Table::Sums(it) = row.table { Some(it) } else { None });
        ours.is_some_and(|ours| !theirs.eq(Some(ours).filter(|&ours| ours != Sums::default())))
    }

    fn is_wrongly_refunded(&self, amount: i64) -> bool {
        let made = self.stored(Table::Refund { amount }).count();
        let mut answers = self.answers.iter().filter(|answer| answer.intent == Intent::Refund(amount as u16));
        made > 1
            || answers.any(|answer| match answer.outcome {
                Ok(_) => made == 0,
                Err(failure) => made > 0 && failure == Failure::Refused(Reason::RefundFailed),
            })
    }

    fn has_lost_a_change(&self) -> bool {
        let has_event = |version| {
            self.stored(Table::Event { version }).chain(self.stored(Table::UnsentEvent { version })).next().is_some()
        };
        let is_lost = |success| matches!(success, Success::Changed { version, .. } if !has_event(version));
        self.has_every_table && self.successes().any(is_lost)
    }

    fn has_order_without_key_record(&self) -> bool {
        let is_recorded = |id| self.stored(Table::KeyRecord).any(|recorded| recorded == id);
        self.has_every_table && !self.stored(Table::Order).all(is_recorded)
    }

    /// A key record is a promise too: the next retry would be told of its order.
    fn promised_orders(&self) -> impl Iterator<Item = Uuid> {
        self.successes().map(Success::order_id).chain(self.stored(Table::KeyRecord))
    }

    fn is_at_home(&self, id: Uuid) -> bool {
        self.rows.iter().any(|row| (row.table, row.order_id, row.slot) == (Table::Order, id, self.slot))
    }

    fn answers_differ(&self) -> bool {
        let has_failed = self.stored(Table::Failed).next().is_some();
        let is_open = self.stored(Table::Pending).next().is_some();
        let outcomes = self.successes().filter_map(|success| match success {
            Success::Order { digest, .. } => Some(Ok(digest)),
            Success::Failed { reason, .. } => Some(Err(reason)),
            Success::Expired { .. } | Success::Found { .. } | Success::Changed { .. } => None,
        });
        varies(self.successes().map(Success::order_id))
            || outcomes.clone().any(|outcome| is_open || outcome.is_err() != has_failed)
            || varies(outcomes)
            || self.refused_with(Reason::ParameterMismatch).any(|answer| answer.intent != Intent::ChangedPayload)
    }

    fn successes(&self) -> impl Iterator<Item = Success> + Clone {
        self.answers.iter().filter_map(|answer| answer.outcome.ok())
    }

    fn refused_with(&self, reason: Reason) -> impl Iterator<Item = &Answer> {
        self.answers.iter().copied().filter(move |answer| answer.outcome == Err(Failure::Refused(reason)))
    }

    /// The order that each of the table's rows is about.
    fn stored(&self, table: Table) -> impl Iterator<Item = Uuid> {
        self.rows.iter().filter(move |row| row.table == table).map(|row| row.order_id)
    }

    /// The orders that are neither pending nor failed, sorted.
    pub(super) fn confirmed(&self) -> Vec<Uuid> {
        let mut ids = self.sorted(Table::Order);
        ids.retain(|id| !self.stored(Table::Pending).chain(self.stored(Table::Failed)).any(|other| other == *id));
        ids
    }

    fn sorted(&self, table: Table) -> Vec<Uuid> {
        let mut ids: Vec<_> = self.stored(table).collect();
        ids.sort_unstable();
        ids
    }
}

fn varies<T: PartialEq>(mut values: impl Iterator<Item = T>) -> bool {
    values.next().is_some_and(|first| values.any(|value| value != first))
}

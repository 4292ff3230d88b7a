//! The model's state, and the steps that change it.

use std::{
    hash::{Hash, Hasher},
    time::{Duration, UNIX_EPOCH},
};

use homeward_proto::{
    admin::{Seen, Sighting},
    v1::{self, KeyState, Order, OrderStatus, PaymentState},
};

use super::{
    asks::{Ask, id_of},
    effects::{Delivery, maker_of},
    flaws::{Flaw, decide_with},
    provider::{By, Provider, SURPRISES, Surprise, VERDICTS, Verdict},
};
use crate::domain::{
    Command, Commit, Decision, Effect, Operation, Stored,
    command::Try,
    lifecycle::{
        Received,
        news::{self, News},
        receive,
    },
    payment::{IntentState, RefundState},
    sighting,
};

const ORDERS: usize = 3;

#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct World {
    to_come: Vec<Ask>,
    /// Changes that have been decided on an order as it was read, and not committed yet.
    uncommitted: Vec<Uncommitted>,
    /// By order, its latest command as it is stored, with the order in it.
    stored: [Option<Held>; ORDERS],
    cancel_state: Option<KeyState>,
    pub(super) refund_states: [Option<KeyState>; 2],
    pub(super) reference: Option<usize>,
    /// In the order in which they got their commands.
    nodes: Vec<Node>,
    pub(super) provider: Provider,
    /// Whether the deadline has passed: for the payment, and for each of the two refunds.
    deadlines_passed: [bool; 3],
    has_surprises: bool,
    pub(super) has_confirmed_late: bool,
    faults_left: u8,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct Uncommitted {
    /// `None` for the provider's news.
    ask: Option<Ask>,
    command: Held,
    effect: Option<Effect>,
    /// The order has changed since it was read.
    is_stale: bool,
}

/// A node's run of one command.
#[derive(Clone, Debug, PartialEq, Hash)]
struct Node {
    order: usize,
    command: Held,
    /// Someone else has committed or taken the command since. This stands for its version, which only ever rises.
    is_stale: bool,
    next: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Arrive(usize),
    CommitChange(usize),
    /// Recovery takes an order's command. It is a fault if a node still has it.
    Take(usize),
    /// A node performs its effect, decides and commits. To stall in between comes to the same as `SenderDies`.
    Step(usize, Delivery, Verdict),
    Crash(usize),
    LateRequestArrives(usize, Verdict),
    BankSettles(bool),
    Surprise(Surprise),
    /// A node reads the order and the provider, and decides.
    Refresh,
    DeadlinePasses,
    CallerAbandons,
    OperatorSays {
        seen: Seen,
        provider_answers: bool,
    },
}

impl World {
    pub(super) fn new(done: &[Ask], to_come: &[Ask], faults_left: u8, has_surprises: bool) -> Self {
        let mut world = Self {
            to_come: Vec::new(),
            uncommitted: Vec::new(),
            stored: Default::default(),
            cancel_state: None,
            refund_states: [None; 2],
            reference: None,
            nodes: Vec::new(),
            provider: Provider::default(),
            deadlines_passed: [false; 3],
            has_surprises,
            has_confirmed_late: false,
            faults_left,
        };
        for &ask in done {
            world.arrive(ask, None).unwrap();
            world.run_to_rest(None);
        }
        world.to_come = to_come.into();
        if to_come[0] == Ask::PayWithReference {
            world = world.after(Action::Arrive(0), None).unwrap();
            world.step(0, Delivery::Answered, Verdict::Yes, None);
        }
        world
    }

    pub(super) fn commands(&self) -> impl Iterator<Item = &Command> {
        self.stored.iter().flatten().chain(self.nodes.iter().map(|node| &node.command)).map(|held| &held.0)
    }

    pub(super) fn status(&self, order: usize) -> Option<OrderStatus> {
        self.stored[order].as_ref().map(|held| held.0.order.status())
    }

    pub(super) fn payment_state(&self) -> Option<PaymentState> {
        self.stored[0].as_ref().map(|held| held.0.order.payment_state())
    }

    /// Of a cancel that has tried to refund.
    pub(super) fn cancel_state(&self) -> Option<KeyState> {
        self.cancel_state
    }

    fn deadline_of(command: &Command) -> Option<usize> {
        match (command.key.operation, By::of(command)) {
            (Operation::Create, _) => Some(0),
            (_, By::Command(index)) => Some(1 + index),
            _ => None,
        }
    }

    pub(super) fn is_late(&self, command: &Command) -> bool {
        Self::deadline_of(command).is_some_and(|deadline| self.deadlines_passed[deadline])
    }

    fn open(&self, order: usize) -> Option<Command> {
        self.stored[order].as_ref().filter(|held| held.0.is_open()).map(|held| held.0.clone())
    }

    pub(super) fn actions(&self, actions: &mut Vec<Action>) {
        actions.extend((0..self.to_come.len()).map(Action::Arrive));
        actions.extend((0..self.uncommitted.len()).map(Action::CommitChange));
        actions.extend((0..ORDERS).filter(|&order| self.stored[order].is_some()).map(Action::Take));
        let has_faults = self.faults_left > 0;
        for (index, node) in self.nodes.iter().enumerate() {
            use {Delivery::*, Effect::*};
            let (deliveries, verdicts): (&[_], &[_]) = match node.next {
                ConfirmIntent => (&[Answered, TurnedAway, Late, AnswerLost, SenderDies, Repeated], &VERDICTS),
                SendRefund => (&[Answered, TurnedAway, Late, AnswerLost, SenderDies, Repeated], &VERDICTS[..3]),
                CaptureIntent => (&[Answered, TurnedAway, Late, AnswerLost, SenderDies, Repeated], &VERDICTS[..2]),
                CancelIntent => (&[Answered, Late, AnswerLost, SenderDies], &[Verdict::Yes]),
                CreateIntent => (&[Answered, AnswerLost, SenderDies], &[Verdict::Yes, Verdict::No]),
                ReadIntent | ListRefunds | ReadHolder(_) => (&[Answered, AnswerLost], &[Verdict::Yes]),
                ClaimReference { .. } => (&[Answered, AnswerLost, SenderDies], &[Verdict::Yes]),
                Pause(_) => (&[Answered], &[Verdict::Yes]),
            };
            for &delivery in if has_faults { deliveries } else { &deliveries[..1] } {
                let verdicts = if matches!(delivery, TurnedAway | Late) { &verdicts[..1] } else { verdicts };
                actions.extend(verdicts.iter().map(|&verdict| Action::Step(index, delivery, verdict)));
            }
            actions.extend(has_faults.then_some(Action::Crash(index)));
        }
        for index in 0..self.provider.late.len() {
            actions.extend(VERDICTS.map(|verdict| Action::LateRequestArrives(index, verdict)));
        }
        actions.extend([true, false].map(Action::BankSettles));
        if self.has_surprises {
            actions.extend(SURPRISES.map(Action::Surprise).into_iter().filter(|_| has_faults));
            actions.push(Action::Refresh);
        }
        if has_faults && self.open(0).is_some() {
            actions.extend([Action::DeadlinePasses, Action::CallerAbandons]);
            for seen in [Seen::Succeeded, Seen::Canceled, Seen::Refunded, Seen::Unrefundable] {
                actions.extend([true, false].map(|provider_answers| Action::OperatorSays { seen, provider_answers }));
            }
        }
    }

    /// `None` if it cannot happen, or changes nothing.
    pub(super) fn after(mut self, action: Action, flaw: Option<Flaw>) -> Option<Self> {
        let is_fault = match action {
            Action::Arrive(_) | Action::CommitChange(_) | Action::LateRequestArrives(..) | Action::BankSettles(_) => {
                false
            }
            Action::Refresh => false,
            Action::Take(order) => self.nodes.iter().any(|node| node.order == order && !node.is_stale),
            Action::Step(_, delivery, _) => delivery != Delivery::Answered,
            _ => true,
        };
        self.faults_left = self.faults_left.checked_sub(is_fault.into())?;
        match action {
            Action::Arrive(index) => {
                let ask = self.to_come.remove(index);
                self.arrive(ask, flaw)?;
            }
            Action::CommitChange(index) => match self.uncommitted.remove(index) {
                // The node reads again.
                Uncommitted { ask, is_stale: true, .. } if flaw != Some(Flaw::IgnoresTheOrdersVersion) => {
                    self.to_come.extend(ask)
                }
                Uncommitted { command, effect, .. } => {
                    self.carry_out(0, command.0, false, Decision { commit: Some(Commit::default()), effect });
                }
            },
            Action::Take(order) => self.take(order)?,
            Action::Step(node, delivery, verdict) => self.step(node, delivery, verdict, flaw),
            Action::Crash(node) => drop(self.nodes.remove(node)),
            Action::LateRequestArrives(index, verdict) => {
                let request = self.provider.late.remove(index);
                let _ = self.provider.run(request, verdict);
            }
            Action::BankSettles(succeeds) => self.provider.settle(succeeds).then_some(())?,
            Action::Surprise(surprise) => self.provider.surprise(surprise)?,
            Action::Refresh => self.refresh(flaw)?,
            Action::DeadlinePasses => self.deadlines_passed[Self::deadline_of(&self.open(0)?)?] = true,
            Action::CallerAbandons => {
                let mut command = self.open(0).filter(|it| it.key.operation == Operation::Create)?;
                if flaw == Some(Flaw::AbandonsAfterAConfirm) {
                    (command.progress.confirm_attempts, command.progress.confirms_not_run) = (0, 0);
                }
                let decision = command.abandon()?;
                self.carry_out(0, command, false, decision);
            }
            Action::OperatorSays { seen, provider_answers } => self.hear_operator(seen, provider_answers, flaw)?,
        }
        self.nodes.sort_by_key(|node| node.order);
        Some(self)
    }

    fn arrive(&mut self, ask: Ask, flaw: Option<Flaw>) -> Option<()> {
        let (index, request) = (ask.order(), ask.request());
        let mut order = self.stored[index].as_ref().map(|held| held.0.order.clone());
        if flaw == Some(Flaw::ShipsWhileCancelling) {
            for order in order.iter_mut().filter(|order| order.status() == OrderStatus::Cancelling) {
                order.set_status(OrderStatus::Confirmed);
                order.set_payment_state(PaymentState::Charged);
            }
        }
        if flaw == Some(Flaw::ShipsAHoldWithoutCapturing) && ask == Ask::Ship {
            order
                .iter_mut()
                .filter(|order| !order.is_busy())
                .for_each(|it| it.set_payment_state(PaymentState::Charged));
        }
        let received = receive(&request, Stored { record: None, order }, |_| Ok(String::new()));
        let Received::New(mut command, decision) = received.unwrap() else { return None };
        // What no rule reads is left out, which makes a state quick to copy.
        command.order = Order { id: String::new(), currency: String::new(), items: Vec::new(), ..command.order };
        // A second pause shows nothing that the first does not.
        command.this_try.number = 1;
        if command.key.operation == Operation::Create {
            self.carry_out(index, command, false, decision);
        } else {
            self.uncommitted.push(Uncommitted {
                ask: Some(ask),
                command: Held(command),
                effect: decision.effect,
                is_stale: false,
            });
        }
        Some(())
    }

    fn refresh(&mut self, flaw: Option<Flaw>) -> Option<()> {
        let order =
            self.stored[0].as_ref().map(|held| &held.0.order).filter(|it| !it.is_busy() && news::can_have_news(it))?;
        self.uncommitted.iter().all(|change| change.ask.is_some()).then_some(())?;
        let mut refunds = self.provider.list_refunds(maker_of);
        if flaw == Some(Flaw::MissesARefundsLateFailure) {
            refunds.retain(|refund| refund.state != RefundState::Failed);
        }
        let found =
            News { intent: self.provider.intent(order.provider_reference.parse().ok()?), refunds, ..News::default() };
        let (command, _) = news::apply(id_of(0), order.clone(), &found, UNIX_EPOCH - Duration::from_secs(1))?;
        self.uncommitted.push(Uncommitted { ask: None, command: Held(command), effect: None, is_stale: false });
        Some(())
    }

    fn take(&mut self, order: usize) -> Option<()> {
        let mut command = self.open(order)?;
        command.this_try.number = usize::from(command.progress.rests == 0);
        self.outdate(order);
        self.nodes.push(Node { order, command: Held(command), is_stale: false, next: Effect::Pause(Duration::ZERO) });
        Some(())
    }

    fn outdate(&mut self, order: usize) {
        self.nodes.iter_mut().filter(|node| node.order == order).for_each(|node| node.is_stale = true);
    }

    fn step(&mut self, index: usize, delivery: Delivery, verdict: Verdict, flaw: Option<Flaw>) {
        let Node { order, command: Held(mut command), is_stale, next } = self.nodes.remove(index);
        let observation = self.perform(next, &command, delivery, verdict, flaw);
        if delivery != Delivery::SenderDies {
            let is_late = self.is_late(&command);
            let decision = decide_with(flaw, &mut command, observation, is_late);
            self.carry_out(order, command, is_stale && flaw != Some(Flaw::CommitsWhenStale), decision);
        }
    }

    /// As a node's driver does: the commit, and only if that succeeds, the effect.
    fn carry_out(&mut self, order: usize, mut command: Command, is_stale: bool, decision: Decision) {
        if decision.commit.is_some() {
            if is_stale {
                return;
            }
            command.order.version = 1;
            command.note_committed();
            // These only count, or are only read by people.
            (command.saved.version, command.progress.rests) = (1, command.progress.rests.min(1));
            (command.progress.evidence, command.refusal) = Default::default();
            if command.progress.cancel_version > 0 {
                self.cancel_state = Some(command.state);
            }
            if let By::Command(index) = By::of(&command) {
                self.refund_states[index] = Some(command.state);
            }
            self.outdate(order);
            self.uncommitted.iter_mut().for_each(|change| change.is_stale = true);
            self.stored[order] = Some(Held(Command { this_try: Try::default(), ..command.clone() }));
        }
        self.nodes.extend(decision.effect.map(|next| Node { order, command: Held(command), is_stale, next }));
    }

    /// An operator may say anything while the provider can be asked. Otherwise, they say what is true.
    fn hear_operator(&mut self, seen: Seen, provider_answers: bool, flaw: Option<Flaw>) -> Option<()> {
        let mut command = self.open(0)?;
        let (intent_id, without_provider) = (command.order.provider_reference.clone(), true);
        let is_true = self.is_true(seen, &command)?;
        // No list shows an attempt that is still on its way, so for that the operator must wait.
        let is_sending = self.nodes.iter().any(|node| node.next == Effect::SendRefund);
        if seen == Seen::Unrefundable && (is_sending || !self.provider.late.is_empty()) {
            return None;
        }
        let is_checked = provider_answers && flaw != Some(Flaw::BelievesAnOperatorOverTheProvider);
        (provider_answers || is_true).then_some(())?;
        let word = Sighting { intent_id, seen: seen.into(), without_provider, ..Sighting::default() };
        let question = sighting::check(&command, &word, self.is_late(&command)).ok()?;
        let delivery = if is_checked { Delivery::Answered } else { Delivery::AnswerLost };
        let answer = self.perform(question, &command, delivery, Verdict::Yes, flaw);
        let decision = sighting::believe(&mut command, &word, answer).ok()?;
        self.carry_out(0, command, false, decision);
        Some(())
    }

    fn is_true(&self, seen: Seen, command: &Command) -> Option<bool> {
        let (provider, by) = (&self.provider, By::of(command));
        let intent = provider.intents[command.order.provider_reference.parse::<usize>().ok()?];
        Some(match seen {
            Seen::Succeeded if command.only_holds() => intent == IntentState::Authorised,
            Seen::Succeeded => intent == IntentState::Charged && provider.charged() == command.amount_minor(),
            Seen::Canceled => intent == IntentState::Cancelled,
            Seen::Refunded if by == By::Cancel => provider.refunded(|it| it == RefundState::Made) == provider.charged(),
            Seen::Refunded => provider.refunds.iter().any(|it| it.0 == by && it.2 != RefundState::Failed),
            Seen::Unrefundable | Seen::Unspecified => !provider.may_refund(by),
        })
    }

    /// The requests that were on their way are lost, and nothing else goes wrong.
    pub(super) fn after_every_node_dies(&self) -> Self {
        let provider = Provider { late: Vec::new(), ..self.provider.clone() };
        Self {
            to_come: Vec::new(),
            uncommitted: Vec::new(),
            nodes: Vec::new(),
            stored: self.stored.clone(),
            provider,
            faults_left: 0,
            ..*self
        }
    }

    pub(super) fn heals(mut self, flaw: Option<Flaw>) -> bool {
        while self.provider.settle(false) {}
        for order in (0..ORDERS).chain(0..ORDERS) {
            self.take(order);
            self.run_to_rest(flaw);
        }
        // Only a refund with an attempt that was lost can need an operator: if it was then refused, failed or is late.
        self.deadlines_passed = [true; 3];
        let is_refund = |command: Command| matches!(command.key.operation, Operation::Refund(_));
        if self.provider.refunded(|state| state == RefundState::Failed) > 0 || self.open(0).is_some_and(is_refund) {
            self.hear_operator(Seen::Unrefundable, true, flaw);
        }
        if self.refresh(flaw).is_some() {
            self = self.after(Action::CommitChange(0), flaw).unwrap();
        }
        let theirs = (self.provider.charged(), self.provider.refunded(|state| state != RefundState::Failed));
        let agrees = |held: &Held| (held.0.order.captured_minor, held.0.order.refunded_minor) == theirs;
        (0..ORDERS).all(|order| self.open(order).is_none()) && self.stored[0].iter().all(agrees)
    }

    fn run_to_rest(&mut self, flaw: Option<Flaw>) {
        while !self.nodes.is_empty() {
            self.step(0, Delivery::Answered, Verdict::Yes, flaw);
        }
    }
}

/// A command, compared by all that the rules read of it.
#[derive(Clone, Debug)]
struct Held(Command);

impl Held {
    fn facts(&self) -> impl Hash + PartialEq {
        let Command { key, state, order, progress, this_try, .. } = &self.0;
        let Order { status, payment_state, provider_reference, captured_minor, refunds, hold, .. } = order;
        let parts: (Vec<u8>, &Try, &[v1::Refund]) = (prost::Message::encode_to_vec(progress), this_try, refunds);
        (
            (key.operation.name(), &key.text),
            state,
            (status, payment_state, provider_reference, captured_minor, hold),
            parts,
        )
    }
}

impl Hash for Held {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.facts().hash(state);
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        self.facts() == other.facts()
    }
}

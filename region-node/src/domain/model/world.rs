//! The model's state, and the steps that change it.

use std::{
    hash::{Hash, Hasher},
    time::{Duration, UNIX_EPOCH},
};

use homeward_placement::{OrderId, Slot};
use homeward_proto::{
    Reason, Refusal,
    admin::{Seen, Sighting},
    peer::{Progress, run_message::Command as Call},
    v1::{
        CancelOrderRequest, CreateOrderRequest, KeyState, LineItem, Order, OrderStatus, Payment, PaymentState,
        UpdateOrderStatusRequest,
    },
};

use super::{
    flaws::{Flaw, decide_with},
    provider::{Provider, Request, TOTAL, VERDICTS, Verdict},
};
use crate::domain::{
    Command, CommandRequest, Commit, Decision, Effect, Observation, Operation, Stored,
    command::Try,
    lifecycle::{Received, receive},
    payment::{IntentState, ProviderError, RefundState},
    sighting,
};

const ORDERS: usize = 3;

/// A caller's request. Only order 0 is paid for.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub(super) enum Ask {
    Pay,
    PayWithReference,
    Reference(usize),
    Cancel,
    Ship,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub(super) struct World {
    to_come: Vec<Ask>,
    /// Changes that have been decided on an order as it was read, and not committed yet.
    uncommitted: Vec<Uncommitted>,
    /// By order, its latest command as it is stored, with the order in it.
    stored: [Option<Held>; ORDERS],
    cancel_state: Option<KeyState>,
    reference: Option<usize>,
    /// In the order in which they got their commands.
    nodes: Vec<Node>,
    pub(super) provider: Provider,
    is_late: bool,
    pub(super) has_confirmed_late: bool,
    faults_left: u8,
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct Uncommitted {
    ask: Ask,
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
    DeadlinePasses,
    CallerAbandons,
    OperatorSays {
        seen: Seen,
        provider_answers: bool,
    },
}

/// What becomes of a request to the provider.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Delivery {
    Answered,
    TurnedAway,
    /// The sender gives up. The request may arrive at any later time, or never.
    Late,
    AnswerLost,
    SenderDies,
    /// Its answer is lost, and a copy of it may arrive later too.
    Repeated,
}

impl World {
    pub(super) fn new(done: &[Ask], to_come: &[Ask], faults_left: u8) -> Self {
        let mut world = Self {
            to_come: Vec::new(),
            uncommitted: Vec::new(),
            stored: Default::default(),
            cancel_state: None,
            reference: None,
            nodes: Vec::new(),
            provider: Provider::default(),
            is_late: false,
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
                ConfirmIntent | SendRefund => {
                    (&[Answered, TurnedAway, Late, AnswerLost, SenderDies, Repeated], &VERDICTS)
                }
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
                    self.to_come.push(ask)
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
            Action::DeadlinePasses => self.is_late = self.open(0)?.key.operation == Operation::Create,
            Action::CallerAbandons => {
                let mut command = self.open(0).filter(|it| it.key.operation == Operation::Create)?;
                if flaw == Some(Flaw::AbandonsAfterAConfirm) {
                    command.progress.confirm_attempts = 0;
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
        let index = if let Ask::Reference(order) = ask { order } else { 0 };
        let order_id = id_of(index).to_string();
        let call = match ask {
            Ask::Cancel => Call::Cancel(CancelOrderRequest { order_id, ..Default::default() }),
            Ask::Ship => {
                let status = OrderStatus::Shipped.into();
                Call::SetStatus(UpdateOrderStatusRequest { order_id, status, ..Default::default() })
            }
            Ask::Pay | Ask::PayWithReference | Ask::Reference(_) => Call::Create(CreateOrderRequest {
                currency: "USD".into(),
                items: vec![LineItem { quantity: 1, unit_price_minor: TOTAL, ..Default::default() }],
                payment: (index == 0).then(Payment::default),
                client_reference: if ask == Ask::Pay { "" } else { "cart" }.into(),
                ..Default::default()
            }),
        };
        let mut request = CommandRequest::new(call, UNIX_EPOCH).unwrap();
        request.order_id = id_of(index);
        let mut order = self.stored[index].as_ref().map(|held| held.0.order.clone());
        if flaw == Some(Flaw::ShipsWhileCancelling) {
            order.iter_mut().for_each(|order| order.set_status(OrderStatus::Confirmed));
        }
        let Received::New(mut command, decision) = receive(&request, Stored { record: None, order }, true).unwrap()
        else {
            return None;
        };
        // What no rule reads is left out, which makes a state quick to copy.
        command.order = Order { id: String::new(), currency: String::new(), items: Vec::new(), ..command.order };
        // A second pause shows nothing that the first does not.
        command.this_try.number = 1;
        if command.key.operation == Operation::Create {
            self.carry_out(index, command, false, decision);
        } else {
            self.uncommitted.push(Uncommitted {
                ask,
                command: Held(command),
                effect: decision.effect,
                is_stale: false,
            });
        }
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
            let decision = decide_with(flaw, &mut command, observation, self.is_late);
            self.carry_out(order, command, is_stale && flaw != Some(Flaw::CommitsWhenStale), decision);
        }
    }

    /// As a node's driver does: the commit, and only if that succeeds, the effect.
    fn carry_out(&mut self, order: usize, mut command: Command, is_stale: bool, decision: Decision) {
        if decision.commit.is_some() {
            if is_stale {
                return;
            }
            command.note_committed();
            // These only count, or are only read by people.
            (command.saved.version, command.progress.rests) = (1, command.progress.rests.min(1));
            (command.progress.evidence, command.refusal) = Default::default();
            if command.progress.cancel_version > 0 {
                self.cancel_state = Some(command.state);
            }
            self.outdate(order);
            self.uncommitted.iter_mut().for_each(|change| change.is_stale = true);
            self.stored[order] = Some(Held(Command { this_try: Try::default(), ..command.clone() }));
        }
        self.nodes.extend(decision.effect.map(|next| Node { order, command: Held(command), is_stale, next }));
    }

    fn perform(
        &mut self,
        effect: Effect,
        command: &Command,
        delivery: Delivery,
        verdict: Verdict,
        flaw: Option<Flaw>,
    ) -> Observation {
        let intent = || command.order.provider_reference.parse().unwrap();
        let keeps_deadline = !matches!(flaw, Some(Flaw::IgnoresTheDeadline | Flaw::ConfirmsAfterStandingStill));
        match effect {
            Effect::ClaimReference { replaces } => {
                let takes_any = replaces.is_some() && flaw == Some(Flaw::TakesAReferenceFromAnyone);
                if self.reference.is_none() || self.reference.map(id_of) == replaces || takes_any {
                    self.reference = Some(index_of(command.order_id));
                }
                Observation::ReferenceClaimed(delivery.of_home(id_of(self.reference.unwrap())))
            }
            Effect::ReadHolder(holder) => {
                Observation::HolderRead(holder, delivery.of_home(self.status(index_of(holder)).unwrap()))
            }
            Effect::CreateIntent => {
                let refused = || ProviderError::Refused("no".to_owned());
                let created = (verdict == Verdict::Yes).then(|| self.provider.create()).ok_or_else(refused);
                Observation::IntentCreated(delivery.of(created))
            }
            Effect::ConfirmIntent if self.is_late && keeps_deadline => Observation::ConfirmWithheld,
            Effect::ConfirmIntent => {
                self.has_confirmed_late |= self.is_late;
                let answer = self.send(Request::Confirm(intent()), delivery, verdict);
                Observation::ConfirmAnswered(answer.map(|()| self.provider.intent(intent())))
            }
            Effect::CancelIntent => {
                let answer = self.send(Request::Cancel(intent()), delivery, verdict);
                Observation::CancelAnswered(answer.map(|()| self.provider.intent(intent())))
            }
            Effect::SendRefund => {
                let request = if flaw == Some(Flaw::RefundsAnAmount) { Request::RefundAmount } else { Request::Refund };
                Observation::RefundAnswered(self.send(request, delivery, verdict))
            }
            Effect::ReadIntent => Observation::IntentRead(delivery.of(Ok(self.provider.intent(intent())))),
            Effect::ListRefunds => Observation::RefundsListed(delivery.of(Ok(self.provider.list_refunds()))),
            Effect::Pause(_) => Observation::NewTry,
        }
    }

    fn send(&mut self, request: Request, delivery: Delivery, verdict: Verdict) -> Result<(), ProviderError> {
        let refunds_before = self.provider.refunds.len();
        let runs_now = !matches!(delivery, Delivery::TurnedAway | Delivery::Late);
        let answer = if runs_now { self.provider.run(request, verdict) } else { Ok(()) };
        // Here alone the rules rest on the provider's keys: a copy of a request that made a refund makes no other.
        let is_spent = self.provider.refunds.len() > refunds_before;
        if delivery == Delivery::Late || (delivery == Delivery::Repeated && !is_spent) {
            self.provider.late.push(request);
            self.provider.late.sort_unstable();
        }
        delivery.of(answer)
    }

    /// An operator may say anything while the provider can be asked. Otherwise, they say what is true.
    fn hear_operator(&mut self, seen: Seen, provider_answers: bool, flaw: Option<Flaw>) -> Option<()> {
        let mut command = self.open(0)?;
        let (intent_id, without_provider) = (command.order.provider_reference.clone(), true);
        let is_true = self.is_true(seen, intent_id.parse().ok()?);
        // No list shows an attempt that is still on its way, so for that the operator must wait.
        let is_sending = self.nodes.iter().any(|node| node.next == Effect::SendRefund);
        if seen == Seen::Unrefundable && (is_sending || !self.provider.late.is_empty()) {
            return None;
        }
        let is_checked = provider_answers && flaw != Some(Flaw::BelievesAnOperatorOverTheProvider);
        (provider_answers || is_true).then_some(())?;
        let word = Sighting { intent_id, seen: seen.into(), without_provider, ..Sighting::default() };
        let question = sighting::check(&command, &word).ok()?;
        let delivery = if is_checked { Delivery::Answered } else { Delivery::AnswerLost };
        let answer = self.perform(question, &command, delivery, Verdict::Yes, flaw);
        let decision = sighting::believe(&mut command, &word, answer).ok()?;
        self.carry_out(0, command, false, decision);
        Some(())
    }

    fn is_true(&self, seen: Seen, intent: usize) -> bool {
        match seen {
            Seen::Succeeded => self.provider.intents[intent] == IntentState::Charged,
            Seen::Canceled => self.provider.intents[intent] == IntentState::Cancelled,
            Seen::Refunded => self.provider.refunds_in(RefundState::Made) > 0,
            Seen::Unrefundable | Seen::Unspecified => !self.provider.may_refund(),
        }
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
        // A cancel with a failed refund, and an attempt that was lost, is the one command that needs an operator.
        if self.provider.refunds_in(RefundState::Failed) > 0 {
            self.hear_operator(Seen::Unrefundable, true, flaw);
        }
        (0..ORDERS).all(|order| self.open(order).is_none())
    }

    fn run_to_rest(&mut self, flaw: Option<Flaw>) {
        while !self.nodes.is_empty() {
            self.step(0, Delivery::Answered, Verdict::Yes, flaw);
        }
    }
}

impl Delivery {
    fn of_home<T>(self, answer: T) -> Result<T, Refusal> {
        self.of(Ok(answer)).map_err(|_| Refusal::new(Reason::HomeUnavailable, ""))
    }

    /// What the sender hears.
    fn of<T>(self, answer: Result<T, ProviderError>) -> Result<T, ProviderError> {
        match self {
            Self::Answered => answer,
            Self::TurnedAway => Err(ProviderError::NotRun(String::new())),
            Self::Late | Self::AnswerLost | Self::SenderDies | Self::Repeated => {
                Err(ProviderError::InDoubt(String::new()))
            }
        }
    }
}

fn id_of(order: usize) -> OrderId {
    OrderId::in_sequence(Slot::FIRST, UNIX_EPOCH, order as u128)
}

fn index_of(order: OrderId) -> usize {
    order.uuid().as_bytes()[15].into()
}

/// A command, compared by all that the rules read of it.
#[derive(Clone, Debug)]
struct Held(Command);

impl Held {
    fn facts(&self) -> (&str, &KeyState, i32, i32, &str, &Progress, &Try) {
        let Command { key, state, order, progress, this_try, .. } = &self.0;
        (key.operation.name(), state, order.status, order.payment_state, &order.provider_reference, progress, this_try)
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

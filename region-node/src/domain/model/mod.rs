//! A model of nodes, a database, a provider and operators, around the very functions that a node runs.
//!
//! The checker tries every order of their steps. Nodes crash and lose their leases, operators err, and a request to the
//! provider is lost, repeated, or arrives long after its sender gave up. Each such fault spends one of a few that a
//! scenario allows. The database is modelled by its one promise: a commit is refused if the command or its order has changed.

mod flaws;
mod provider;
mod world;

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use homeward_proto::v1::{KeyState, OrderStatus, PaymentState};
use parking_lot::Mutex;
use stateright::{Checker, HasDiscoveries, Model, Property};

use self::{
    flaws::{FLAWS, Flaw},
    world::{Action, Ask, World},
};
use super::payment::{IntentState, RefundState};

/// A retry loop has nothing new to show after this many attempts.
const MAX_ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, Debug)]
enum Scenario {
    /// One paid order, which its caller may abandon.
    Payment,
    /// Three orders want one reference. The first has it, and is being paid for.
    Reference,
    /// A charged order is cancelled and shipped, in either order or at once.
    Refund,
}

struct Shop {
    scenario: Scenario,
    faults: u8,
    flaw: Option<Flaw>,
    /// Hashes of the worlds, without their nodes, that are known to end.
    ending: (RandomState, Mutex<HashSet<u64>>),
}

impl Shop {
    fn new(scenario: Scenario, faults: u8, flaw: Option<Flaw>) -> Self {
        Self { scenario, faults, flaw, ending: Default::default() }
    }

    /// Whether, once the faults stop, recovery and a truthful operator end every command.
    fn can_end(&self, world: &World) -> bool {
        let quiet = world.after_every_node_dies();
        let hash = self.ending.0.hash_one(&quiet);
        // A world that does not end stops the check, so it is never asked about again.
        !self.ending.1.lock().insert(hash) || quiet.heals(self.flaw)
    }
}

impl Model for Shop {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let (done, to_come): (&[_], &[_]) = match self.scenario {
            Scenario::Payment => (&[], &[Ask::Pay]),
            Scenario::Reference => (&[], &[Ask::PayWithReference, Ask::Reference(1), Ask::Reference(2)]),
            Scenario::Refund => (&[Ask::Pay], &[Ask::Cancel, Ask::Ship]),
        };
        vec![World::new(done, to_come, self.faults)]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        world.actions(actions);
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        world.clone().after(action, self.flaw)
    }

    fn within_boundary(&self, world: &World) -> bool {
        world.commands().all(|command| {
            let it = &command.progress;
            it.create_attempt.max(it.confirm_attempts).max(it.cancel_attempts).max(it.refund_attempts) <= MAX_ATTEMPTS
        })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always("one charge", |_, world| world.provider.charges() <= 1),
            Property::<Self>::always("one refund", |_, world| world.provider.refunds_in(RefundState::Made) <= 1),
            Property::<Self>::always("no failure while money may move", |_, world| {
                let refund_failed = world.cancel_state() == Some(KeyState::Failed);
                (world.status(0) != Some(OrderStatus::Failed) || !world.provider.may_charge())
                    && (!(refund_failed || world.status(0) == Some(OrderStatus::Shipped))
                        || !world.provider.may_refund())
            }),
            Property::<Self>::always("no success without the money", |_, world| match world.payment_state() {
                Some(PaymentState::Charged) => world.provider.charges() == 1,
                Some(PaymentState::Refunded) => world.provider.refunds_in(RefundState::Made) == 1,
                _ => true,
            }),
            Property::<Self>::always("no confirm after the deadline", |_, world| !world.has_confirmed_late),
            Property::<Self>::always("one live order for a reference", |_, world| {
                let is_live = |order| world.status(order) == Some(OrderStatus::Confirmed);
                usize::from(is_live(0) || world.provider.charges() > 0)
                    + usize::from(is_live(1))
                    + usize::from(is_live(2))
                    <= 1
            }),
            Property::<Self>::always("every command can end", Self::can_end),
        ];
        // So that the scenario is known to reach what it is for.
        properties.extend(match self.scenario {
            Scenario::Payment => [
                Property::<Self>::sometimes("a charge is in doubt", |_, world| {
                    world.payment_state() == Some(PaymentState::Unknown) && world.provider.charges() == 1
                }),
                Property::<Self>::sometimes("a decline ends in a cancelled intent", |_, world| {
                    world.status(0) == Some(OrderStatus::Failed) && world.provider.intents == [IntentState::Cancelled]
                }),
            ],
            Scenario::Reference => [
                Property::<Self>::sometimes("the reference is taken over", |_, world| {
                    world.status(2) == Some(OrderStatus::Confirmed)
                }),
                Property::<Self>::sometimes("a contender loses", |_, world| {
                    world.status(1) == Some(OrderStatus::Failed)
                }),
            ],
            Scenario::Refund => [
                Property::<Self>::sometimes("it is refunded", |_, world| {
                    world.status(0) == Some(OrderStatus::Cancelled)
                }),
                Property::<Self>::sometimes("it ships after a failed refund", |_, world| {
                    world.status(0) == Some(OrderStatus::Shipped) && !world.provider.refunds.is_empty()
                }),
            ],
        });
        properties
    }
}

fn assert_safe(scenario: Scenario, faults: u8) {
    let checker =
        Shop::new(scenario, faults, None).checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    println!("{scenario:?} with {faults} faults: {} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn a_payment_is_safe() {
    assert_safe(Scenario::Payment, 2);
}

#[test]
fn a_reference_is_safe() {
    assert_safe(Scenario::Reference, 0);
}

#[test]
fn a_refund_is_safe() {
    assert_safe(Scenario::Refund, 2);
}

#[test]
#[ignore = "it takes minutes; scripts/model-check runs it"]
fn all_are_safe_under_more_faults() {
    assert_safe(Scenario::Payment, 4);
    assert_safe(Scenario::Reference, 2);
    assert_safe(Scenario::Refund, 4);
}

#[test]
fn the_check_fails_when_any_guard_is_removed() {
    for (flaw, scenario, faults, harm) in FLAWS {
        let checker =
            Shop::new(scenario, faults, Some(flaw)).checker().finish_when(HasDiscoveries::AnyOf([harm].into()));
        assert!(checker.spawn_bfs().join().discovery(harm).is_some(), "with {flaw:?}, {harm:?} still holds");
    }
}

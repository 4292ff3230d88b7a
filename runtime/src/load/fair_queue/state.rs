//! Who holds what, and who waits.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::Party;
use crate::load::RunDelays;

/// How many times what it leaves free a party may hold.
const GREED: u32 = 7;
pub(super) const USUAL_WAIT: Duration = Duration::from_millis(500);
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// While a party is being shed, its line may grow until its first call has waited this long.
const SHORT_WAIT: Duration = Duration::from_millis(5);
const SHED_FOR: Duration = Duration::from_secs(1);
/// With fewer calls at once each costs much more, because it shares no system call and no commit.
const LEAST_WINDOW: u32 = 10;
const FORGET_WINDOW_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub(super) struct Use {
    pub(super) weight: u32,
    calls: u32,
}

#[derive(Default)]
pub(super) struct State {
    capacity: u32,
    waiting_room: u32,
    pub(super) keeps_reserve: bool,
    pub(super) is_patient: bool,
    pub(super) used: Use,
    waiting: u32,
    /// Only those that hold or await something.
    parties: HashMap<Party, Account>,
    /// Those with a line, by what they hold and by when they were last served.
    next_up: BTreeSet<(u32, u64, Party)>,
    tickets: u64,
    /// Set only for a queue whose calls report their delays.
    window: Option<Window>,
}

#[derive(Default)]
struct Account {
    used: Use,
    /// By ticket.
    line: BTreeMap<u64, Waiter>,
    waiting: u32,
    last_turn: u64,
    expected_weight: u32,
    last_refusal: Option<Instant>,
}

struct Waiter {
    weight: u32,
    since: Instant,
    wake: oneshot::Sender<()>,
}

/// How many calls may be in progress, whatever they weigh.
struct Window {
    calls: u32,
    most_used: u32,
    delays: RunDelays,
    round_end: Instant,
}

fn leaves_enough(own: u32, total: u32, capacity: u32) -> bool {
    own <= GREED.saturating_mul(capacity.saturating_sub(total))
}

impl State {
    pub(super) fn new(capacity: u32, waiting_room: u32) -> Self {
        Self { capacity, waiting_room, keeps_reserve: true, ..Self::default() }
    }

    /// No call is too large ever to get in.
    pub(super) fn counted(&self, weight: u32) -> u32 {
        weight.min(self.capacity / 4).max(1)
    }

    pub(super) fn expected_weight(&self, party: Party, asked: u32) -> u32 {
        self.counted(asked.max(self.parties.get(&party).map_or(1, |account| account.expected_weight)))
    }

    pub(super) fn calls_of(&self, party: Party) -> u32 {
        self.parties.get(&party).map_or(0, |account| account.used.calls)
    }

    pub(super) fn longest_wait(&self, party: Party) -> Duration {
        if self.calls_of(party) > 0 && !self.is_patient { USUAL_WAIT } else { LONGEST_WAIT }
    }

    fn has_room(&self, own: Use, weight: u32) -> bool {
        let (total, wanted) = (self.used.weight + weight, own.weight + weight);
        let fits = match wanted == 1 || !self.keeps_reserve {
            true => total <= self.capacity,
            false => leaves_enough(wanted, total, self.capacity),
        };
        fits && self.window.as_ref().is_none_or(|window| {
            // Slow calls can leave a window overfull for long after it has shrunk.
            let is_modest = own.calls < window.calls / (self.parties.len() as u32 + 1);
            is_modest || leaves_enough(own.calls + 1, self.used.calls + 1, window.calls + u32::from(own.calls == 0))
        })
    }

    pub(super) fn admit(&mut self, party: Party, weight: u32) -> bool {
        let (own, has_line) = self.parties.get(&party).map(|it| (it.used, !it.line.is_empty())).unwrap_or_default();
        let is_admitted = !has_line && self.has_room(own, weight);
        if is_admitted {
            self.charge(party, Use { weight, calls: 1 });
        }
        is_admitted
    }

    pub(super) fn grow(&mut self, party: Party, more: u32) -> bool {
        let own = self.parties.get(&party).map(|account| account.used).unwrap_or_default();
        let fits = leaves_enough(own.weight + more, self.used.weight + more, self.capacity);
        if fits {
            self.charge(party, Use { weight: more, calls: 0 });
        }
        fits
    }

    fn charge(&mut self, party: Party, more: Use) {
        let add = |to: &mut Use| (to.weight, to.calls) = (to.weight + more.weight, to.calls + more.calls);
        add(&mut self.used);
        self.change(party, |account| add(&mut account.used));
        if let Some(window) = &mut self.window {
            window.most_used = window.most_used.max(self.used.calls);
        }
    }

    pub(super) fn may_wait(&mut self, party: Party, weight: u32) -> bool {
        // Calls that take long report their delays late, and the window must not stay shut until then.
        self.end_round_if_due();
        let (weight, nobody) = (self.expected_weight(party, weight), Account::default());
        let account = self.parties.get(&party).unwrap_or(&nobody);
        let is_shedding = account.last_refusal.is_some_and(|time| time.elapsed() < SHED_FOR);
        let is_slow = account.line.values().next().is_some_and(|first| first.since.elapsed() >= SHORT_WAIT);
        let may_wait = match account.waiting {
            0 => self.waiting < self.waiting_room,
            _ if is_shedding && is_slow => false,
            own => leaves_enough(own + weight, self.waiting + weight, self.waiting_room),
        };
        if !may_wait {
            self.note_refusal(party);
        }
        may_wait
    }

    pub(super) fn note_refusal(&mut self, party: Party) {
        self.change(party, |account| account.last_refusal = Some(Instant::now()));
    }

    pub(super) fn line_up(&mut self, party: Party, weight: u32) -> (u64, oneshot::Receiver<()>) {
        (self.tickets, self.waiting) = (self.tickets + 1, self.waiting + weight);
        let (ticket, (wake, turn)) = (self.tickets, oneshot::channel());
        self.change(party, |account| {
            if account.line.is_empty() {
                account.last_turn = ticket;
            }
            account.waiting += weight;
            account.line.insert(ticket, Waiter { weight, since: Instant::now(), wake });
        });
        (ticket, turn)
    }

    /// A call with a ticket may have got its turn just before it gave up.
    pub(super) fn leave(&mut self, party: Party, weight: u32, ticket: Option<u64>) {
        let take = |from: &mut Use| (from.weight, from.calls) = (from.weight - weight, from.calls - 1);
        let was_waiting = self.change(party, |account| {
            let was_waiting = ticket.and_then(|ticket| account.line.remove(&ticket)).is_some();
            if was_waiting {
                account.waiting -= weight
            } else {
                take(&mut account.used)
            }
            was_waiting
        });
        if was_waiting {
            self.waiting -= weight
        } else {
            take(&mut self.used)
        }
        self.give_turns();
    }

    fn give_turns(&mut self) {
        while let Some(&(.., party)) = self.next_up.first() {
            let account = &self.parties[&party];
            let first = account.line.values().next().map(|first| first.weight);
            let Some(weight) = first.filter(|&weight| self.has_room(account.used, weight)) else { return };
            self.charge(party, Use { weight, calls: 1 });
            (self.tickets, self.waiting) = (self.tickets + 1, self.waiting - weight);
            let turn = self.tickets;
            self.change(party, |account| {
                (account.last_turn, account.waiting) = (turn, account.waiting - weight);
                // If it has just given up, its share's drop gives the place back.
                account.line.pop_first().map(|(_, first)| first.wake.send(()))
            });
        }
    }

    /// One large answer is remembered for some time, because large and small ones may alternate.
    pub(super) fn learn(&mut self, party: Party, weight: u32) {
        self.change(party, |account| account.expected_weight = weight.max(account.expected_weight * 7 / 8));
    }

    pub(super) fn note_run_delay(&mut self, delay: Duration) {
        let (calls, most_used) = (self.capacity, self.used.calls);
        let open = || Window { calls, most_used, delays: RunDelays::default(), round_end: Instant::now() };
        self.window.get_or_insert_with(open).delays.note(delay);
        self.end_round_if_due();
    }

    fn end_round_if_due(&mut self) {
        let now = Instant::now();
        let Some(window) = self.window.as_mut().filter(|window| window.round_end <= now) else { return };
        let calls = match now - window.round_end > FORGET_WINDOW_AFTER {
            true => self.capacity,
            false => window.delays.end_round().apply(window.calls, window.most_used),
        };
        (window.calls, window.most_used) = (calls.max(LEAST_WINDOW).min(self.capacity), self.used.calls);
        window.round_end = now + RunDelays::ROUND;
        self.give_turns();
    }

    /// Keeps `next_up` in order, and forgets a party that has left.
    fn change<T>(&mut self, party: Party, change: impl FnOnce(&mut Account) -> T) -> T {
        let account = self.parties.entry(party).or_default();
        let place = |it: &Account| (!it.line.is_empty()).then_some((it.used.weight, it.last_turn, party));
        let before = place(account);
        let result = change(account);
        if let Some(before) = before {
            self.next_up.remove(&before);
        }
        self.next_up.extend(place(account));
        if account.used.calls == 0 && account.line.is_empty() {
            self.parties.remove(&party);
        }
        result
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.parties.is_empty()
            && self.next_up.is_empty()
            && (self.used.weight, self.used.calls, self.waiting) == (0, 0, 0)
    }
}

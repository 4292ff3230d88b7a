//! Every run of one slot's moves among three regions, with messages lost, repeated and reordered.
//!
//! A message, once sent, stays in the network: it may arrive at any later time, any number of times, or never. A crash
//! needs no action of its own, because each step is one transaction and the source may abort at any time.

use std::collections::BTreeSet;

use homeward_proto::peer::{Phase, SlotState};
use stateright::{Checker, Model, Property};

use super::{Event, step};

const REGIONS: [&str; 3] = ["a", "b", "c"];
const MAX_MOVES: u8 = 3;
const MAX_WRITES: u8 = 1;

type Step = fn(&SlotState, Event<'_>) -> Option<SlotState>;
/// A set of writes, one bit each.
type Writes = u8;

/// A `SlotState` that is cheap to copy and to order. The last two are indexes into `REGIONS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Row {
    phase: Phase,
    epoch: u8,
    next_chunk: u8,
    owner: Option<u8>,
    target: Option<u8>,
}

impl Row {
    /// Merges rows that tell a listener the same, which keeps the number of states down.
    fn as_heard(self) -> Self {
        let phase = match self.phase {
            Phase::Elsewhere | Phase::Cleaning => Phase::Serving,
            Phase::Frozen => Phase::Copying,
            phase => phase,
        };
        Self { phase, next_chunk: 0, ..self }
    }
}

impl From<Row> for SlotState {
    fn from(row: Row) -> Self {
        let name = |region: Option<u8>| region.map_or("", |index| REGIONS[usize::from(index)]).to_owned();
        let (epoch, next_chunk) = (row.epoch.into(), row.next_chunk.into());
        Self { slot: 0, epoch, phase: row.phase.into(), owner: name(row.owner), target: name(row.target), next_chunk }
    }
}

impl From<SlotState> for Row {
    fn from(state: SlotState) -> Self {
        let index = |name: &str| REGIONS.iter().position(|&region| region == name).map(|index| index as u8);
        let (epoch, next_chunk) = (state.epoch as u8, state.next_chunk as u8);
        Self { phase: state.phase(), epoch, next_chunk, owner: index(&state.owner), target: index(&state.target) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Region {
    row: Row,
    data: Writes,
    change_log: Writes,
    bulk_sent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Message {
    Begin(Row),
    /// Chunk 0 is the bulk copy. Chunk 1 is the last, and has the change log.
    Chunk {
        to: u8,
        epoch: u8,
        number: u8,
        data: Writes,
    },
    /// Any region may hear it.
    Row(Row),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    regions: [Region; 3],
    network: BTreeSet<Message>,
    acknowledged: Writes,
    moves: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Write,
    Start { target: u8 },
    SendBulk,
    Freeze,
    Abort,
    GiveUpOnSource,
    Clean,
    Receive(Message),
}

struct Handoff {
    step: Step,
    /// The phases in which the fence lets a write in.
    writable: &'static [Phase],
}

const REAL: Handoff = Handoff { step, writable: &[Phase::Serving, Phase::Copying] };

impl Handoff {
    fn apply(&self, world: &World, at: usize, action: Action) -> Option<World> {
        let World { mut regions, mut acknowledged, mut moves, .. } = *world;
        let (region, mut sent) = (&mut regions[at], None);
        let (before, epoch) = (region.row, u64::from(region.row.epoch));
        let advance = |event: Event<'_>| (self.step)(&before.into(), event).map(Row::from);
        let chunk = |number, data| Some(Message::Chunk { to: before.target?, epoch: before.epoch, number, data });
        match action {
            Action::Write
                if self.writable.contains(&before.phase) && world.acknowledged.count_ones() < MAX_WRITES.into() =>
            {
                let write = world.acknowledged + 1;
                acknowledged |= write;
                region.data |= write;
                region.change_log |= if before.phase == Phase::Copying { write } else { 0 };
            }
            Action::Start { target } if world.moves < MAX_MOVES && usize::from(target) != at => {
                region.row = advance(Event::Start { target: REGIONS[usize::from(target)] })?;
                moves += 1;
                sent = Some(Message::Begin(region.row));
            }
            Action::SendBulk if before.phase == Phase::Copying && !region.bulk_sent => {
                region.bulk_sent = true;
                sent = chunk(0, region.data);
            }
            Action::Freeze if region.bulk_sent => {
                region.row = advance(Event::Freeze { epoch })?;
                sent = chunk(1, region.change_log);
            }
            Action::Abort => region.row = advance(Event::Abort { epoch })?,
            Action::GiveUpOnSource => region.row = advance(Event::SourceRemoved { epoch })?,
            Action::Clean => (region.row, region.data) = (advance(Event::Cleaned)?, 0),
            Action::Receive(Message::Begin(source)) if source.target == Some(at as u8) => {
                region.row = advance(Event::Begin(&source.into()))?;
            }
            Action::Receive(Message::Chunk { to, epoch, number, data }) if usize::from(to) == at => {
                region.row = advance(Event::Chunk { epoch: epoch.into(), number: number.into(), last: number == 1 })?;
                region.data |= data;
            }
            Action::Receive(Message::Row(other)) => region.row = advance(Event::Heard(&other.into()))?,
            _ => return None,
        }
        if !matches!(region.row.phase, Phase::Copying | Phase::Frozen) {
            (region.change_log, region.bulk_sent) = (0, false);
        }
        let mut network = world.network.clone();
        network.extend(sent.into_iter().chain([Message::Row(region.row.as_heard())]));
        Some(World { regions, network, acknowledged, moves })
    }
}

fn homes(world: &World) -> impl Iterator<Item = &Region> {
    world.regions.iter().filter(|region| SlotState::from(region.row).is_home())
}

impl Model for Handoff {
    type State = World;
    type Action = (usize, Action);

    fn init_states(&self) -> Vec<World> {
        let region = |phase| Region {
            row: Row { phase, epoch: 1, next_chunk: 0, owner: Some(0), target: None },
            data: 0,
            change_log: 0,
            bulk_sent: false,
        };
        let regions = [Phase::Serving, Phase::Elsewhere, Phase::Elsewhere].map(region);
        vec![World {
            regions,
            network: regions.iter().map(|region| Message::Row(region.row.as_heard())).collect(),
            acknowledged: 0,
            moves: 0,
        }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Self::Action>) {
        use Action::{Abort, Clean, Freeze, GiveUpOnSource, Receive, SendBulk, Start, Write};
        let local = [Write, SendBulk, Freeze, Abort, GiveUpOnSource, Clean]
            .into_iter()
            .chain((0..3).map(|target| Start { target }));
        for action in local.chain(world.network.iter().copied().map(Receive)) {
            actions.extend((0..REGIONS.len()).map(|at| (at, action)));
        }
    }

    fn next_state(&self, world: &World, (at, action): Self::Action) -> Option<World> {
        self.apply(world, at, action)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("at most one home", |_, world| homes(world).count() <= 1),
            Property::always("the home has every write", |_, world: &World| {
                homes(world).all(|home| home.data == world.acknowledged)
            }),
            Property::always("without a home, a target is about to become it", |_, world: &World| {
                let has = |phase, epoch| world.regions.iter().any(|r| r.row.phase == phase && r.row.epoch == epoch);
                let is_heir = |r: &Region| r.row.phase == Phase::Ready && has(Phase::Released, r.row.epoch);
                homes(world).count() > 0 || world.regions.iter().any(is_heir)
            }),
            Property::always("a region that is clean has no rows", |_, world: &World| {
                world.regions.iter().all(|region| region.row.phase != Phase::Elsewhere || region.data == 0)
            }),
        ]
    }
}

#[test]
fn the_handoff_is_safe_in_every_run() {
    let checker = REAL.checker().threads(2).spawn_dfs().join();
    checker.assert_properties();
    println!("{} states", checker.unique_state_count());
}

/// Also shows that the runs above reach the steps that matter.
#[test]
fn the_check_fails_when_any_condition_is_removed() {
    /// The real step, taken as if the row or the event were different.
    fn as_if(own: &SlotState, phase: Phase, event: Event<'_>) -> Option<SlotState> {
        step(&SlotState { phase: phase.into(), ..own.clone() }, event)
    }
    let weakened: [(&str, Step); 9] = [
        ("the target serves when merely ready", |own, event| match event {
            Event::Heard(_) => step(own, Event::Heard(&SlotState { phase: Phase::Released.into(), ..own.clone() }))
                .or(step(own, event)),
            _ => step(own, event),
        }),
        ("the source releases before the target is ready", |own, event| match event {
            Event::Heard(other) if other.phase() == Phase::Incoming => {
                step(own, Event::Heard(&SlotState { phase: Phase::Ready.into(), ..other.clone() }))
            }
            _ => step(own, event),
        }),
        ("the source aborts after release", |own, event| match (own.phase(), event) {
            (Phase::Released, Event::Abort { .. }) => as_if(own, Phase::Frozen, event),
            _ => step(own, event),
        }),
        ("an epoch is used twice", |own, event| match event {
            Event::Abort { epoch } => step(own, event).map(|next| SlotState { epoch: epoch - 1, ..next }),
            _ => step(own, event),
        }),
        ("a late chunk is applied", |own, event| match event {
            Event::Chunk { number, last, .. } => step(own, Event::Chunk { epoch: own.epoch, number, last }),
            _ => step(own, event),
        }),
        ("a chunk is skipped", |own, event| match event {
            Event::Chunk { epoch, last, .. } => {
                step(own, Event::Chunk { epoch, number: own.next_chunk, last }).filter(|next| next.next_chunk < 2)
            }
            _ => step(own, event),
        }),
        ("a late begin is applied", |own, event| match event {
            Event::Begin(_) => step(&SlotState { epoch: 0, ..own.clone() }, event),
            _ => step(own, event),
        }),
        ("a region cleans whatever its row says", |own, event| match event {
            Event::Cleaned => step(own, event).or(Some(own.clone())),
            _ => step(own, event),
        }),
        ("a ready target drops its copy unasked", |own, event| match (own.phase(), event) {
            (Phase::Ready, Event::SourceRemoved { .. }) => as_if(own, Phase::Incoming, event),
            _ => step(own, event),
        }),
    ];
    let unfenced = Handoff { writable: &[Phase::Serving, Phase::Copying, Phase::Frozen], ..REAL };
    let models = weakened.map(|(flaw, step)| (flaw, Handoff { step, ..REAL }));
    for (flaw, model) in models.into_iter().chain([("a write gets past the freeze", unfenced)]) {
        let checker = model.checker().finish_when(stateright::HasDiscoveries::AnyFailures).spawn_bfs().join();
        assert!(!checker.discoveries().is_empty(), "no fault is found when {flaw}");
    }
}

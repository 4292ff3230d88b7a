//! The `slots` table: this region's word on each slot.

use homeward_placement::Slot;
use homeward_proto::peer::{NotHome, Ownership, Phase, SlotState};
use tokio_postgres::Row;

use super::{Connection, StoreError, backfills, column, connection::Parameters};

/// A read's result, or the redirect if the region did not serve the slot in that read's snapshot.
pub(crate) type Fenced<T> = Result<Result<T, NotHome>, StoreError>;

/// Judges a row of the `slot_homes` view.
pub(super) fn check(row: &Row) -> Result<(), NotHome> {
    if row.get("is_home") {
        return Ok(());
    }
    let (slot, epoch) = (row.get::<_, i16>("slot") as u32, row.get::<_, i64>("epoch") as u64);
    Err(NotHome { slot, epoch, owner: row.get("owner") })
}

pub(crate) async fn confirm_home(connection: &mut Connection, slot: Slot) -> Fenced<()> {
    Ok(check(&connection.query_one("select * from slot_homes where slot = $1", &[&i16::from(slot)]).await?))
}

/// Those of the slots that this transaction may write.
pub(crate) async fn fence(connection: &mut Connection, slots: &[i16]) -> Result<Vec<i16>, StoreError> {
    Ok(connection.query_one("select fence($1)", &[&slots]).await?.get(0))
}

/// A redirect for each of the slots that is not at home here.
pub(crate) async fn not_home(connection: &mut Connection, slots: &[i16]) -> Result<Vec<NotHome>, StoreError> {
    let rows = connection.query("select * from slot_homes where slot = any($1) and not is_home", &[&slots]).await?;
    Ok(rows.iter().filter_map(|row| check(row).err()).collect())
}

pub(crate) struct Summary {
    /// The epoch of each slot that is at home here, with a stamp that changes whenever they do.
    pub(crate) ownership: Ownership,
    /// The phases that some slot is in.
    pub(crate) phases: Vec<Phase>,
}

pub(crate) async fn summary(connection: &mut Connection) -> Result<Summary, StoreError> {
    let sql = "select coalesce(bit_xor(hashint8extended(epoch, slot)), 0), coalesce(array_agg(slot), '{}'),
                      coalesce(array_agg(epoch), '{}'), array(select distinct phase from slots)
               from slot_homes where is_home";
    let row = connection.query_one(sql, &[]).await?;
    let owned = row.get::<_, Vec<i16>>(1).into_iter().zip(row.get::<_, Vec<i64>>(2));
    let epochs = owned.map(|(slot, epoch)| (slot as u32, epoch as u64)).collect();
    let phases = row.get::<_, Vec<&str>>(3).into_iter().map(phase_named).collect::<Result<_, _>>()?;
    Ok(Summary { ownership: Ownership { stamp: row.get(0), epochs }, phases })
}

/// Writes the first row of every slot. `homes` names each slot's home in slot order, or is empty if none is known.
pub(crate) async fn create(connection: &mut Connection, own_region: &str, homes: &[&str]) -> Result<(), StoreError> {
    // No slot lock is needed: until this commits there is no row, and the fence refuses everything.
    let sql = "insert into slots (slot, epoch, phase, owner)
               select slot, (owner is not null)::int, case when owner = $1 then 'serving' else 'elsewhere' end,
                      coalesce(owner, '')
               from generate_series(0, 4095) slot
               left join unnest($2::text[]) with ordinality as homes (owner, ordinal) on ordinal = slot + 1";
    connection.query(sql, &[&own_region, &homes]).await?;
    backfills::skip_in_new_slots(connection).await?;
    connection.query("analyze slots", &[]).await.map(drop)
}

/// The rows in any of `phases`, in slot order.
pub(crate) async fn in_phases(connection: &mut Connection, phases: &[Phase]) -> Result<Vec<SlotState>, StoreError> {
    states_in(connection, "slots where phase = any($1)", &[&column(phases, |&phase| phase_name(phase))]).await
}

pub(crate) async fn all(connection: &mut Connection) -> Result<Vec<SlotState>, StoreError> {
    states_in(connection, "slots", &[]).await
}

pub(crate) async fn read(connection: &mut Connection, slots: &[i16]) -> Result<Vec<SlotState>, StoreError> {
    states_in(connection, "slots where slot = any($1)", &[&slots]).await
}

/// Takes the slots' exclusive locks until the transaction ends, and reads their rows.
pub(crate) async fn lock(connection: &mut Connection, slots: &[i16]) -> Result<Vec<SlotState>, StoreError> {
    states_in(connection, "lock_slots($1)", &[&slots]).await
}

/// Only for rows that this transaction has locked.
pub(crate) async fn update(connection: &mut Connection, states: &[SlotState]) -> Result<(), StoreError> {
    let sql = "update slots
               set (epoch, phase, owner, target, next_chunk) = (new.epoch, new.phase, new.owner, new.target, new.next_chunk)
               from unnest($1::smallint[], $2::bigint[], $3::text[], $4::text[], $5::text[], $6::int[])
                   as new (slot, epoch, phase, owner, target, next_chunk)
               where slots.slot = new.slot and slots.slot = any($1)";
    connection
        .query(
            sql,
            &[
                &column(states, |state| state.slot as i16),
                &column(states, |state| state.epoch as i64),
                &column(states, |state| phase_name(state.phase())),
                &column(states, |state| &state.owner),
                &column(states, |state| &state.target),
                &column(states, |state| state.next_chunk as i32),
            ],
        )
        .await
        .map(drop)
}

fn phase_name(phase: Phase) -> String {
    phase.name().to_ascii_lowercase()
}

fn phase_named(name: &str) -> Result<Phase, StoreError> {
    Phase::from_name(name).ok_or_else(|| StoreError::Newer(format!("the slot phase {name}")))
}

/// In slot order. Rows that are alike travel as one, because a watched move reads all 4,096 several times a second.
async fn states_in(
    connection: &mut Connection,
    rows: &str,
    parameters: Parameters<'_>,
) -> Result<Vec<SlotState>, StoreError> {
    let alike = "epoch, phase, owner, target, next_chunk";
    let sql = format!("select array_agg(slot) as slots, {alike} from {rows} group by {alike}");
    let mut states = Vec::new();
    for row in connection.query(&sql, parameters).await? {
        let state = SlotState {
            slot: 0,
            epoch: row.get::<_, i64>("epoch") as u64,
            phase: phase_named(row.get("phase"))?.into(),
            owner: row.get("owner"),
            target: row.get("target"),
            next_chunk: row.get::<_, i32>("next_chunk") as u32,
        };
        let slots: Vec<i16> = row.get("slots");
        states.extend(slots.into_iter().map(|slot| SlotState { slot: slot as u32, ..state.clone() }));
    }
    states.sort_by_key(|state| state.slot);
    Ok(states)
}

-- Showing that a new primary has every acknowledged commit. Nodes of release 1 work on this schema unchanged.

-- While this waits for a lock, so does every running node. It is better tried again.
set local lock_timeout = '200ms';

-- Without it, a publication for all tables refuses every delete.
alter table slot_changes replica identity full;

alter table lives
    -- Every transaction below this had ended before the last beat, so a database that has the beat has them too.
    add column horizon xid8,
    -- The timeline of the last beat, if an asynchronous standby was connected then. After that standby's promotion,
    -- only this life's node can tell whether a commit is missing. Null once the node has stopped.
    add column exposed_on text;

-- An accepted loss waits for nobody. It is a trigger because a node of release 1 may be the one that accepts it.
create function forgive_lives() returns trigger
language plpgsql as $$
begin
    update lives set exposed_on = null where exposed_on is not null;
    return null;
end $$;

create trigger new_era after update of era on membership
for each row when (new.era <> old.era) execute function forgive_lives();

-- A row for each write that no standby was waited for, until its node's next beat.
create table receipts (
    xid xid8 not null,
    life uuid not null,
    primary key (life, xid)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false);

-- Tells the node too, which remembers the receipt once the commit is acknowledged.
create function leave_receipt() returns void
language plpgsql volatile as $$
begin
    if current_setting('homeward.life', true) <> '' and current_setting('synchronous_standby_names') = '' then
        insert into receipts values (pg_current_xact_id(), current_setting('homeward.life')::uuid) on conflict do nothing;
        raise info using errcode = 'HW001', message = pg_current_xact_id();
    end if;
end $$;

-- As in V1, with a receipt. Every write of slot data passes through one of these two.
create or replace function fence(wanted smallint[]) returns smallint[]
language plpgsql volatile as $$
declare
    locked smallint[];
    writable smallint[];
    any_copying boolean;
begin
    locked := array(select slot from unnest(wanted) slot where pg_try_advisory_xact_lock_shared(18519, slot));
    select coalesce(array_agg(slot), '{}'), bool_or(phase = 'copying') into writable, any_copying
    from slots where slot = any(locked) and phase in ('serving', 'copying');
    if any_copying then
        perform set_config('homeward.log_changes', 'on', true);
    end if;
    if writable <> '{}' then
        perform leave_receipt();
    end if;
    return writable;
end $$;

create or replace function lock_slots(wanted smallint[]) returns setof slots
language plpgsql volatile as $$
begin
    perform pg_advisory_xact_lock(18519, slot) from (select slot from unnest(wanted) slot order by slot) sorted;
    perform leave_receipt();
    return query select * from slots where slot = any(wanted) order by slot;
end $$;

-- Showing that a new primary has every acknowledged commit. Nodes of release 1 work on this schema unchanged.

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

-- Work that is too long for a migration's transaction. A migration inserts a row here, and the nodes do the rest.

-- Each is built with `create index concurrently {name} {definition}`.
create table wanted_indexes (
    name text primary key,
    definition text not null
);

-- An empty table gets its index at once.
create function want_index(name text, on_table regclass, columns text) returns void
language plpgsql as $$
begin
    insert into wanted_indexes values (name, format('on %s %s', on_table, columns));
    if pg_relation_size(on_table) = 0 then
        execute format('create index %I on %s %s', name, on_table, columns);
    end if;
end $$;

-- A build that was interrupted leaves an invalid index.
create view missing_indexes as
select * from wanted_indexes
where not exists (select from pg_index where indexrelid = to_regclass(quote_ident(name)) and indisvalid);

-- Each is run, in batches, as `update {table_name} set {assignments} where {condition}`. It starts once the cluster is
-- at its level, when no writer is left that would not fill in its own rows. Running it twice must do no harm.
create table backfills (
    name text collate "C" primary key,
    level integer not null,
    table_name text not null,
    assignments text not null,
    condition text not null
);

-- It is slot data, so a backfill goes on at a slot's new home from where it was.
create table backfill_progress (
    rows_filled bigint not null default 0,
    slot smallint not null,
    done boolean not null default false,
    name text collate "C" not null,
    -- The primary key of the last row that was looked at.
    last_key jsonb,
    primary key (slot, name)
);
select make_slot_table('backfill_progress');

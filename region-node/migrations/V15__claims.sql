-- Callers' claims on work of their own. `domain::claim` has the rules.
create table claims (
    -- Random, and drawn anew for each write.
    version bigint not null,
    -- The last that was given out, or zero.
    token bigint not null,
    -- While it is held, the end of its lease. A held claim past that is unknown.
    lease_end timestamptz,
    -- Once it is completed.
    expire_time timestamptz,
    slot smallint not null,
    -- While it is held, the id of its attempt, unless that may be run again.
    watched_attempt uuid,
    tenant_id text collate "C" not null,
    scope text collate "C" not null,
    key text collate "C" not null,
    state text not null check (state in ('held', 'released', 'completed')),
    -- An encoded homeward.peer.v1.ClaimRecord. Both are null in a tombstone.
    record bytea,
    result bytea,
    primary key (slot, tenant_id, scope, key)
);
create index claims_watched on claims (watched_attempt) where watched_attempt is not null;
create index claims_to_sweep on claims (expire_time) where record is not null and expire_time is not null;
select make_slot_table('claims');

-- Saves many claims in one commit, and returns the new versions of those that were saved. The arguments are parallel
-- arrays, sorted by claim, so that two batches cannot wait on each other.
--
-- A write with an `old_version` needs the row to have that. One without a record needs the row to be held under its token,
-- and keeps the row's record. Any other needs the row to be missing.
create function save_claims(
    slot_of smallint[], tenant_of text[], scope_of text[], key_of text[], old_version_of bigint[], version_of bigint[],
    state_of text[], token_of bigint[], watched_of uuid[], seconds_of float8[], record_of bytea[], result_of bytea[],
    out served smallint[], out saved bigint[]
) language plpgsql volatile as $$
declare
    inserts integer[];
    updates integer[];
begin
    served := fence(slot_of);
    saved := '{}';
    select array_agg(i) filter (where is_new), array_agg(i) filter (where not is_new) into inserts, updates
    from generate_subscripts(slot_of, 1) i, lateral (select old_version_of[i] is null and record_of[i] is not null as is_new) kind
    where slot_of[i] = any(served);

    if inserts is not null then
        with inserted as (
            insert into claims (slot, tenant_id, scope, key, version, state, token, watched_attempt, lease_end, record)
            select slot_of[i], tenant_of[i], scope_of[i], key_of[i], version_of[i], state_of[i], token_of[i], watched_of[i],
                now() + make_interval(secs => seconds_of[i]), record_of[i]
            from unnest(inserts) i
            on conflict do nothing
            returning version
        )
        select array(select version from inserted) into saved;
    end if;
    if updates is not null then
        with updated as (
            update claims c
            set (version, state, token, watched_attempt, record, result, lease_end, expire_time) = (
                version_of[i], state_of[i], token_of[i], watched_of[i], coalesce(record_of[i], c.record), result_of[i],
                case when state_of[i] = 'held' then coalesce(now() + make_interval(secs => seconds_of[i]), c.lease_end) end,
                case when state_of[i] = 'completed' then now() + make_interval(secs => seconds_of[i]) end
            )
            from unnest(updates) i, lateral (
                select ctid as place from claims
                where (slot, tenant_id, scope, key) = (slot_of[i], tenant_of[i], scope_of[i], key_of[i]) offset 0
            ) its_row
            where c.ctid = place and coalesce(c.version = old_version_of[i], (c.state, c.token) = ('held', token_of[i]))
            returning c.version
        )
        select saved || array(select version from updated) into saved;
    end if;
end $$;

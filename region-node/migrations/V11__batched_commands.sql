-- One commit for many commands. `create_orders()` and `save_command()` stay, for the nodes of release 1.
--
-- A batch has a list of rows for each table. A row's `number` says which of the batch's commands it belongs to.

-- What must still be so for a command on an order that is stored. `version` is the command's, or zero if it is new.
create type precondition as (number integer, order_version bigint, operation text, key text, version bigint);

create type key_write as (
    number integer, tenant_id text, operation text, key text, state text, reason text, fingerprint bytea, answer bytea
);
create type new_order as (
    number integer, tenant_id text, status smallint, document bytea, origin bytea,
    total_minor bigint, create_time timestamptz, currency text, customer_id bytea, provider_reference bytea, key text
);
create type order_change as (
    number integer, version bigint, status smallint, document bytea, provider_reference bytea,
    check_time timestamptz, is_amended boolean
);
-- From level 2 on, `state` is 'waiting' for a command that is processing, and rests until a bank or a customer acts.
create type command_write as (
    number integer, operation text, key text, version bigint, state text, progress bytea, due_in_seconds float8, is_leased boolean
);
create type event_write as (
    number integer, tenant_id text, order_version bigint, type text, key text, traceparent text, document bytea
);
create type timeline_write as (number integer, transition bytea);
create type inbox_write as (number integer, tenant_id text, source text, id text, operation text, key text);

-- Each command is saved whole or not at all. `fenced` and `stale` have the numbers of those that were not.
--
-- Every step takes its locks in one order, so that two batches cannot wait on each other. Rows are found by a lateral
-- look-up and then updated by `ctid`, which leaves no choice to a plan that was made while a table was empty.
create function save_commands(
    slot_of smallint[], order_of uuid[], preconditions precondition[],
    new_keys key_write[], changed_keys key_write[], new_orders new_order[], changed_orders order_change[],
    progress_made command_write[], new_events event_write[], steps timeline_write[], messages inbox_write[],
    retention_seconds float8, out fenced integer[], out stale integer[]
) language plpgsql volatile as $$
declare
    served smallint[] := fence(slot_of);
    expiry timestamptz := now() + make_interval(secs => retention_seconds);
    refused integer[];
    passed integer[];
    claimed uuid[];
begin
    fenced := '{}';
    if not served @> slot_of then
        fenced := array(select number from generate_subscripts(slot_of, 1) number where slot_of[number] <> all(served));
    end if;
    refused := fenced;

    -- Of two commands for one order, only the first passes. What passes is locked, so it stays as it is.
    if cardinality(preconditions) > 0 then
        passed := array(
            select distinct on (order_of[number]) number
            from (select * from unnest(preconditions) where number <> all(refused) order by order_of[number], number) p,
                lateral (
                    select from orders o
                    where (o.slot, o.id) = (slot_of[number], order_of[number]) and o.version = p.order_version
                    for no key update
                ) its_order
            where p.version = 0 or exists (
                select from commands c
                where (c.slot, c.order_id, c.operation, c.key) = (slot_of[number], order_of[number], p.operation, p.key)
                    and c.version = p.version and c.state in ('processing', 'waiting', 'unknown')
                for no key update
            )
            order by order_of[number], number
        );
        if cardinality(passed) < cardinality(preconditions) then
            refused := refused || array(select number from unnest(preconditions) where number <> all(passed || refused));
        end if;
    end if;

    if cardinality(new_keys) > 0 then
        with inserted as (
            insert into idempotency_keys (slot, order_id, tenant_id, operation, key, state, reason, fingerprint, answer, expire_time)
            select slot_of[number], order_of[number], tenant_id, operation, key, state, reason, fingerprint, answer,
                case when state in ('succeeded', 'failed') then expiry end
            from unnest(new_keys) where number <> all(refused)
            order by slot_of[number], tenant_id collate "C", operation collate "C", key collate "C"
            on conflict do nothing
            returning order_id
        )
        select array(select order_id from inserted) into claimed;
        if cardinality(claimed) < cardinality(new_keys) then
            refused := refused
                || array(select number from unnest(new_keys) where number <> all(refused) and order_of[number] <> all(claimed));
        end if;
    end if;
    stale := refused[cardinality(fenced) + 1:];
    if cardinality(refused) = cardinality(slot_of) then
        return;
    end if;

    if cardinality(changed_keys) > 0 then
        update idempotency_keys k
        set (state, reason, answer, expire_time)
            = (w.state, w.reason, w.answer, case when w.state in ('succeeded', 'failed') then expiry end)
        from unnest(changed_keys) w, lateral (
            select ctid as place from idempotency_keys
            where (slot, tenant_id, operation, key) = (slot_of[number], w.tenant_id, w.operation, w.key) offset 0
        ) its_row
        where k.ctid = place and number <> all(refused);
    end if;
    if cardinality(new_orders) > 0 then
        insert into orders (
            slot, id, tenant_id, version, status, document, origin,
            total_minor, create_time, currency, customer_id, customer_digest, provider_reference, create_key
        )
        select slot_of[number], order_of[number], tenant_id, 1, status, document, origin,
            total_minor, create_time, currency, storable_text(customer_id), customer_digest(customer_id),
            storable_text(provider_reference), key
        from unnest(new_orders) where number <> all(refused);
    end if;
    if cardinality(changed_orders) > 0 then
        update orders o
        set (version, status, document, provider_reference, check_time, unamended) = (
            w.version, w.status, w.document, storable_text(w.provider_reference), w.check_time,
            case when w.is_amended then coalesce(o.unamended, o.document) end
        )
        from unnest(changed_orders) w,
            lateral (select ctid as place from orders where (slot, id) = (slot_of[number], order_of[number]) offset 0) its_row
        where o.ctid = place and number <> all(refused);
    end if;
    if cardinality(progress_made) > 0 then
        insert into commands (slot, order_id, operation, key, version, state, progress, due_time, is_leased)
        select slot_of[number], order_of[number], operation, key, version, state, progress,
            now() + make_interval(secs => due_in_seconds), is_leased
        from unnest(progress_made) where number <> all(refused)
        on conflict (slot, order_id, operation, key) do update
        set (version, state, progress, due_time, is_leased, update_time)
            = (excluded.version, excluded.state, excluded.progress, excluded.due_time, excluded.is_leased, now());
    end if;

    if cardinality(new_events) > 0 then
        insert into events (slot, order_id, order_version, type, idempotency_key, traceparent, document)
        select slot_of[number], order_of[number], order_version, type, key, traceparent, document
        from unnest(new_events) where number <> all(refused);

        if (select cardinality(subscription_ids) > 0 from membership) then
            -- An order's first event is due at once. For a later one, the lock makes the delivery of an earlier event either
            -- end before this looks, or see this one and wake it. Of one commit's events, only the first can be due.
            insert into deliveries (slot, order_id, subscription, order_version, tenant_id, due_time)
            select slot, order_id, subscription, order_version, tenant_id,
                case when type in ('created', 'failed') or is_first and not exists (
                    select from deliveries d where (d.slot, d.order_id, d.subscription) = (e.slot, e.order_id, e.subscription)
                    for key share
                ) then now() end
            from (
                select slot_of[number] as slot, order_of[number] as order_id, subscribed.id as subscription, order_version, type,
                    tenant_id, row_number() over (partition by order_of[number], subscribed.id order by order_version) = 1 as is_first
                from unnest(new_events) join subscribed using (type) where number <> all(refused) and is_chosen(tenant_id, tenants)
                order by order_id, subscription
            ) e;
        end if;
    end if;
    if cardinality(steps) > 0 then
        insert into timeline (slot, order_id, step, transition)
        select slot_of[number], order_of[number], 1 + coalesce((
            select step from timeline where (slot, order_id) = (slot_of[number], order_of[number]) order by step desc limit 1
        ), 0), transition
        from unnest(steps) where number <> all(refused);
    end if;
    if cardinality(messages) > 0 then
        insert into inbox (slot, tenant_id, source, id, operation, key, expire_time)
        select slot_of[number], tenant_id, source, id, operation, key, expiry
        from unnest(messages) where number <> all(refused)
        on conflict do nothing;
    end if;
end $$;

-- What `save_commands()` does for a batch of nothing but new orders that end in their first commit, with less to pass and
-- to set up. The arguments are parallel arrays. A null `snapshot` stands for each order's whole document.
create function save_plain_orders(
    slot_of smallint[], order_of uuid[], tenant_of text[], key_of text[], fingerprint_of bytea[], document_of bytea[],
    origin_of bytea[], traceparent_of text[], total_of bigint[], time_of timestamptz[], currency_of text[], customer_of bytea[],
    snapshot bytea, retention_seconds float8, out fenced integer[], out stale integer[]
) language plpgsql volatile as $$
declare
    served smallint[] := fence(slot_of);
    expiry timestamptz := now() + make_interval(secs => retention_seconds);
    refused integer[];
    claimed uuid[];
begin
    fenced := '{}';
    stale := '{}';
    if not served @> slot_of then
        fenced := array(select i from generate_subscripts(slot_of, 1) i where slot_of[i] <> all(served));
    end if;
    with inserted as (
        insert into idempotency_keys (slot, order_id, tenant_id, operation, key, state, fingerprint, answer, expire_time)
        select slot_of[i], order_of[i], tenant_of[i], 'create', key_of[i], 'succeeded', fingerprint_of[i],
            coalesce(snapshot, document_of[i]), expiry
        from (
            select i from generate_subscripts(slot_of, 1) i where i <> all(fenced)
            order by slot_of[i], tenant_of[i] collate "C", key_of[i] collate "C"
        ) sorted
        on conflict do nothing
        returning order_id
    )
    select array(select order_id from inserted) into claimed;
    if cardinality(claimed) + cardinality(fenced) < cardinality(slot_of) then
        stale := array(select i from generate_subscripts(slot_of, 1) i where i <> all(fenced) and order_of[i] <> all(claimed));
    end if;
    refused := fenced || stale;
    if claimed = '{}' then
        return;
    end if;

    insert into orders (
        slot, id, tenant_id, version, status, document, origin, total_minor, create_time, currency, customer_id, customer_digest, create_key
    )
    select slot_of[i], order_of[i], tenant_of[i], 1, 2, document_of[i], origin_of[i],
        total_of[i], time_of[i], currency_of[i], storable_text(customer_of[i]), customer_digest(customer_of[i]), key_of[i]
    from generate_subscripts(slot_of, 1) i where i <> all(refused);

    insert into events (slot, order_id, order_version, type, idempotency_key, traceparent, document)
    select slot_of[i], order_of[i], 1, 'created', key_of[i], traceparent_of[i], coalesce(snapshot, document_of[i])
    from generate_subscripts(slot_of, 1) i where i <> all(refused);

    if (select 'created' = any(subscribed_types) from membership) then
        insert into deliveries (slot, order_id, subscription, order_version, tenant_id, due_time)
        select slot_of[i], order_of[i], subscribed.id, 1, tenant_of[i], now()
        from generate_subscripts(slot_of, 1) i, subscribed
        where type = 'created' and i <> all(refused) and is_chosen(tenant_of[i], tenants);
    end if;
end $$;

-- Claims each reference that is free, or held by the order that it `replaces`, as far as the fence allows.
-- Returns who holds each now. The arguments are parallel arrays.
create function claim_references(slot_of smallint[], tenant_of text[], reference_of text[], order_of uuid[], replaces_of uuid[])
returns table (slot smallint, is_home boolean, epoch bigint, owner text, order_id uuid)
language plpgsql volatile as $$
#variable_conflict use_column
declare
    served smallint[] := fence(slot_of);
    takeover integer;
begin
    insert into client_references (slot, tenant_id, reference, order_id)
    select slot_of[i], tenant_of[i], reference_of[i], order_of[i]
    from generate_subscripts(slot_of, 1) i where slot_of[i] = any(served)
    order by slot_of[i], tenant_of[i] collate "C", reference_of[i] collate "C"
    on conflict do nothing;

    foreach takeover in array array(
        select i from generate_subscripts(slot_of, 1) i where replaces_of[i] is not null and slot_of[i] = any(served)
        order by tenant_of[i], reference_of[i]
    ) loop
        update client_references set order_id = order_of[takeover]
        where (slot, tenant_id, reference, order_id) = (slot_of[takeover], tenant_of[takeover], reference_of[takeover], replaces_of[takeover]);
    end loop;

    -- A later statement, because the first cannot see a claim that beat it in a race.
    return query
    select h.*, (select order_id from client_references where (slot, tenant_id, reference) = (slot_of[i], tenant_of[i], reference_of[i]))
    from generate_subscripts(slot_of, 1) i, lateral (select * from slot_homes where slot = slot_of[i] offset 0) h
    order by i;
end $$;

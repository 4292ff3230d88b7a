-- Erasure, retention, and the view for analysts.

-- It is not slot data. Every region has its own row for each erasure, so that one that is restored is not the only one
-- to have known. Each sees the erasure through by itself.
create table erasures (
    request_time timestamptz not null,
    -- When to go on, or the end of the lease of the node that is doing so. Null once it has finished.
    due_time timestamptz default now(),
    finish_time timestamptz,
    -- What this region has erased.
    orders bigint not null default 0,
    dead_letters bigint not null default 0,
    -- Raised by each try, and when it is started again, so that an earlier try cannot finish it.
    claim integer not null default 0,
    waits integer not null default 0,
    id uuid primary key,
    -- UTF-8, as bytes because they may quote anything.
    blockers bytea[] not null default '{}',
    tenant_id text collate "C" not null,
    customer_digest bytea not null
);
create index erasures_due on erasures (due_time) where due_time is not null;

-- For a command: null until an erasure has read its payload, and then empty if that names no customer.
alter table dead_letters add column customer_digest bytea;
select want_index('dead_letters_by_customer', 'dead_letters', '(customer_digest) where subscription_id = 0');
select want_index('replay_items_with_answers', 'replay_items', $$(slot) where position(': the webhook answered ' in detail) > 0$$);

-- What retention leaves of an order. Its client reference is free only if it had failed.
create table deleted_orders (
    slot smallint not null,
    -- A homeward.v1.OrderStatus.
    status smallint not null,
    id uuid not null,
    tenant_id text collate "C" not null,
    primary key (slot, id)
);
select make_slot_table('deleted_orders');

-- A sender of release 1 that wakes up after the upgrade would take changes without regard to their move's epoch.
create function guard_changes() returns trigger
language plpgsql as $$
begin
    perform refuse_older_release();
    return null;
end $$;
create trigger guard before delete on slot_changes execute function guard_changes();

-- Public: later releases only add columns. A column that is not selected costs nothing.
create view served_orders as
select
    id as order_id,
    tenant_id,
    coalesce(create_time, (order_columns(id, document)).create_time) as create_time,
    (array['PENDING', 'CONFIRMED', 'FAILED', 'SHIPPED', 'DELIVERED', 'CANCELLING', 'CANCELLED'])[status] as status,
    (array['NONE', 'PENDING', 'UNKNOWN', 'CHARGED', 'NOT_CHARGED', 'REFUNDING', 'REFUNDED', 'AUTHORIZED', 'ACTION_REQUIRED'])[
        (order_columns(id, document)).payment_state
    ] as payment_state,
    coalesce(customer_id, (order_columns(id, document)).customer_id) as customer_id,
    (order_columns(id, document)).client_reference,
    coalesce(provider_reference, (order_columns(id, document)).provider_reference) as provider_reference,
    coalesce(currency, (order_columns(id, document)).currency) as currency,
    coalesce(total_minor, (order_columns(id, document)).total_minor) as total_minor,
    -- Release 1 keeps no sums. It charges and refunds only whole totals, so the state tells them.
    (select coalesce(c.captured_minor, case when c.payment_state in (4, 6, 7) then c.total_minor else 0 end)
     from order_columns(id, document) c) as captured_minor,
    (select coalesce(c.refunded_minor, case when c.payment_state = 7 then c.total_minor else 0 end)
     from order_columns(id, document) c) as refunded_minor,
    version
from orders
where slot in (select slot from slot_homes where is_home);

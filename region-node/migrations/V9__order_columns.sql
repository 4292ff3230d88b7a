-- Columns for what people query. Each repeats a part of the order's document, which stays the truth.
--
-- Release 1 leaves them as they are, so they can be relied on only once the backfill is done.

alter table orders
    add column total_minor bigint,
    add column create_time timestamptz,
    add column currency text collate "C",
    add column customer_id text collate "C",
    -- Null if the order has no payment, or no intent yet.
    add column provider_reference text collate "C",
    -- Listings and erasures find a customer's orders by this. Null once the order is erased.
    add column customer_digest bytea;

alter table orders
    -- The key of its CreateOrder, so that the key's record can be found without an index of its own.
    add column create_key text collate "C",
    -- These two are set only from level 2 on.
    -- When to ask the provider about a hold or a pending refund, or the end of the lease of a node that is asking.
    add column check_time timestamptz,
    -- The document from before the first amendment. Earlier events and answers take their address and metadata from it.
    add column unamended bytea;

select want_index('orders_to_check', 'orders', '(check_time) where check_time is not null');
-- Statistics can make `orders_newest_first` look as good as these two. A query that says `tenant_id || ''` cannot use it.
select want_index('orders_by_customer', 'orders', $$(customer_digest, (tenant_id || ''), id)$$);
select want_index('orders_confirmed', 'orders', $$((tenant_id || ''), id) where status = 2$$);
select want_index('orders_by_provider_reference', 'orders', '(provider_reference) where provider_reference is not null');

create function customer_digest(utf8 bytea) returns bytea
language sql immutable as $$
    select substr(sha256(utf8), 1, 16)
$$;

-- Null if the database's encoding may be unable to hold it, because that must not fail an order.
create function storable_text(utf8 bytea) returns text
language sql stable as $$
    select case when getdatabaseencoding() = 'UTF8' or encode(utf8, 'hex') ~ '^([0-7].)*$' then convert_from(utf8, 'UTF8') end
$$;

-- Reads them from an encoded homeward.v1.Order, in which each field is a tag and then a number, or a length and bytes.
create function order_columns(
    id uuid, document bytea,
    out total_minor bigint, out create_time timestamptz, out currency text, out customer_id text, out provider_reference text,
    out customer_digest bytea, out client_reference text, out payment_state bigint, out captured_minor bigint, out refunded_minor bigint
) language plpgsql stable as $$
declare
    place integer := 0;
    tag bigint;
    number bigint;
    shift integer;
    byte bigint;
begin
    total_minor := 0;
    create_time := 'epoch'::timestamptz + ('x' || left(replace(id::text, '-', ''), 12))::bit(48)::bigint * interval '1 ms';
    while place < length(document) loop
        number := 0;
        shift := 0;
        loop
            byte := get_byte(document, place);
            number := number | ((byte & 127) << shift);
            place := place + 1;
            shift := shift + 7;
            exit when byte < 128 or place = length(document);
        end loop;
        if tag is null then
            tag := number;
            continue;
        end if;
        exit when tag & 7 not in (0, 2) or (tag & 7 = 2 and number not between 0 and length(document) - place);
        case tag
            when 3 * 8 + 2 then
                customer_digest := customer_digest(substr(document, place + 1, number::integer));
                customer_id := storable_text(substr(document, place + 1, number::integer));
            when 4 * 8 + 2 then currency := storable_text(substr(document, place + 1, number::integer));
            when 6 * 8 then total_minor := number;
            when 8 * 8 + 2 then client_reference := storable_text(substr(document, place + 1, number::integer));
            when 12 * 8 then payment_state := number;
            when 13 * 8 + 2 then provider_reference := storable_text(substr(document, place + 1, number::integer));
            when 16 * 8 then captured_minor := number;
            when 17 * 8 then refunded_minor := number;
            else null;
        end case;
        if tag & 7 = 2 then
            place := place + number;
        end if;
        tag := null;
    end loop;
-- `backup verify` reports a damaged order. It must not hold up the others here.
exception when data_exception then
    return;
end $$;

insert into backfills (name, level, table_name, assignments, condition) values (
    'order columns', 2, 'orders',
    $$(total_minor, create_time, currency, customer_id, provider_reference, customer_digest) = (
        select total_minor, create_time, currency, customer_id, provider_reference, customer_digest from order_columns(id, document)
    ),
    create_key = coalesce(
        create_key,
        (select key from commands c where (c.slot, c.order_id, c.operation) = (orders.slot, orders.id, 'create') limit 1),
        (select idempotency_key from events e where (e.slot, e.order_id, e.order_version) = (orders.slot, orders.id, 1))
    )$$,
    -- Release 1 may have paid for an order that a later release accepted.
    'total_minor is null or (provider_reference is null and (order_columns(id, document)).provider_reference is not null)'
);

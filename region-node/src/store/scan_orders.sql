-- $1 tenant, $2 slots, $3 only ids below this, $4 most orders, $5 most bytes, $6 only ids from this on,
-- $7 the customer's digest, $8 provider reference.
with parameters as (
    select $1::text, $7::bytea, $8::bytea
), asked as materialized (
    select * from slot_homes where slot = any($2)
), newest as (
    select id, document
    from :matching_orders and id >= $6 and id < $3
      -- "is true" keeps this a filter on the walk down the index. As a join it could read every order.
      and (slot in (select slot from asked where is_home)) is true
    order by id desc
    -- One more than is sent, to learn whether there are more.
    limit $4::bigint + 1
), counted as (
    select *, row_number() over earlier as place, sum(length(document)) over earlier - length(document) as bytes_before
    from newest
    window earlier as (order by id desc)
)
select
    :is_ready as is_ready,
    array(select document from counted where place <= $4 and bytes_before < $5 order by place) as documents,
    (select count(*) from counted) as found,
    array(select slot from asked where not is_home order by slot) as missing_slots,
    array(select epoch from asked where not is_home order by slot) as missing_epochs,
    array(select owner from asked where not is_home order by slot) as missing_owners

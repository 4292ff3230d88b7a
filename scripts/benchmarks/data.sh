# shellcheck shell=bash
# Looking into a cluster's databases, and filling them. Source it from the repository's root.

source scripts/benchmarks/cluster.sh

# Usage: sql REGION [PSQL_FLAG...]
sql() {
  local url
  url=$(jq --raw-output --arg name "$1" '.regions[] | select(.name == $name).database_url' "$cluster_dir/cluster.json")
  "$POSTGRES_BIN/psql" "$url" --no-psqlrc --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 "${@:2}"
}

# Usage: sum_of_regions QUERY
sum_of_regions() {
  for region in us eu ap; do sql $region --command "$1"; done | jq --slurp add
}

# Usage: fill REGION ORDERS_PER_SLOT [SLOTS]. Copies of a real order, through the function that nodes write with.
# They have the load's tenant, so that its new keys fall among them in the index.
# As in a database that grew over weeks, none of the filling's upkeep is left to do.
# SLOTS is a query for the slots that take turns, by default all that the region serves.
fill() {
  sql "$1" <<SQL
set homeward.newest_level = 2;
do \$\$
declare
    served smallint[] := array(${3:-select slot from slots where phase = 'serving'});
    total integer := $2 * cardinality(served);
    model record;
    new record;
begin
    select fingerprint, answer, o.document, origin, traceparent into model
    from (select * from idempotency_keys limit 1) k
    join orders o on (o.slot, o.id) = (k.slot, k.order_id) join events e on (e.slot, e.order_id) = (k.slot, k.order_id);
    for lowest in 1 .. total by 1000 loop
        select array_agg(slot) slots, array_agg(text 'loadtest') tenants, array_agg(key) keys,
            array_agg((lpad(to_hex((extract(epoch from clock_timestamp()) * 1000)::bigint), 12, '0') || '7'
                || lpad(to_hex(slot::int), 3, '0') || right(replace(key, '-', ''), 16))::uuid) ids,
            array_agg(model.fingerprint) fingerprints, array_agg(model.document) documents, array_agg(model.origin) origins,
            array_agg(model.traceparent) traces, array_agg(900::bigint) totals, array_agg(now()) times,
            array_agg(text 'USD') currencies, array_agg(left(key, 23)::bytea) customers
        into new
        from (select served[1 + number % cardinality(served)] slot, gen_random_uuid()::text key
              from generate_series(lowest, least(lowest + 999, total)) number) each_order;
        if to_regproc('save_plain_orders') is null then
            -- The database is release 1's.
            perform create_orders(new.slots, new.tenants, new.keys, new.fingerprints, new.ids, new.documents, new.traces,
                new.origins, 2592000000);
        else
            perform save_plain_orders(new.slots, new.ids, new.tenants, new.keys, new.fingerprints, new.documents, new.origins,
                new.traces, new.totals, new.times, new.currencies, new.customers, model.answer, 2592000);
        end if;
        commit;
    end loop;
end \$\$;
vacuum analyze;
checkpoint;
SQL
}

# Usage: fill_every_region ORDERS_PER_SLOT
fill_every_region() {
  local fills=() pid
  for region in us eu ap; do
    fill $region "$1" &
    fills+=($!)
  done
  for pid in "${fills[@]}"; do wait "$pid"; done
}

# Usage: id_of_time SQL_TIME. Prints SQL for an id that is below those of all later orders.
id_of_time() {
  echo "(select rpad(lpad(to_hex((extract(epoch from $1) * 1000)::bigint), 12, '0'), 32, '0')::uuid)"
}

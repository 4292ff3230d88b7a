# shellcheck shell=bash
# Timing a cluster's moves. Source it from the repository's root.

source scripts/benchmarks/data.sh

homeward() { "$BENCH_BINARY" "$@" --endpoint "127.0.0.1:$BENCH_PORT_BASE"; }

# Usage: timed_move COMMAND... Prints its seconds, and the 99th percentile of the pause of the slots that it moved.
timed_move() {
  local start=$EPOCHREALTIME waves_before
  waves_before=$(waves | wc -l)
  "$@" >/dev/null 2>>"$cluster_dir/moves.log"
  waves | tail -n "+$((waves_before + 1))" | jq --slurp --compact-output --argjson seconds "$(jq -n "$EPOCHREALTIME - $start")" '
    [.[] | .pause_ms as $pause | range(.slots) | $pause] | sort | {$seconds, p99_ms: .[(length * 0.99 | ceil) - 1]}'
}

# One JSON object for each wave that the nodes have logged, oldest first.
waves() {
  sort "$cluster_dir"/logs/*-node-*.log | sed -nE 's/.*slots"?[=:]([0-9]+).*pause_ms"?[=:]([0-9.]+).*/{"slots": \1, "pause_ms": \2}/p'
}

# Usage: under_load COMMAND... As timed_move, while 1,000 orders a second arrive. It adds how those fared.
under_load() {
  "$BENCH_BINARY" loadtest --dir "$cluster_dir" --duration 1h --rate 1000 --concurrency 256 --json >"$cluster_dir/load.json" &
  local load=$! moved
  until (($(sum_of_regions "select count(*) from orders where tenant_id = 'loadtest' and id > $(id_of_time "now() - interval '1s'")") > 500)); do
    sleep 0.2
  done
  moved=$(timed_move "$@")
  kill -INT $load
  wait $load
  jq --compact-output "$moved + {call_p99_ms: .p99_ms, orders_per_second, errors: ([.errors[]] | add // 0)}" "$cluster_dir/load.json"
}

# shellcheck shell=bash
# A fresh `homeward dev` for one case. Source it from the repository's root.

# A failure inside $(...) ends the case too.
shopt -s inherit_errexit

# Usage: start_cluster [DEV_FLAG...]. The cluster and its data go when the case exits.
start_cluster() {
  cluster_dir=$(mktemp -d)
  "$BENCH_BINARY" dev --dir "$cluster_dir" --port-base "$BENCH_PORT_BASE" "$@" >"$cluster_dir/dev.log" 2>&1 &
  cluster_pid=$!
  trap stop_cluster EXIT
  until [[ -f $cluster_dir/cluster.json ]]; do
    if ! kill -0 "$cluster_pid" 2>/dev/null; then
      cat "$cluster_dir/dev.log" >&2
      exit 1
    fi
    sleep 0.1
  done
}

stop_cluster() {
  kill "$cluster_pid" 2>/dev/null || true
  wait "$cluster_pid" || true
  rm -rf "$cluster_dir"
}

# Usage: loadtest [FLAG...]. Prints the report, and fails if the audit does.
loadtest() {
  "$BENCH_BINARY" loadtest --dir "$cluster_dir" --duration "${BENCH_SECONDS}s" --json "$@"
}

# Usage: peak_mb router|nodes. The most memory that any one such process has had resident.
peak_mb() {
  pids_of "$1" | xargs -I {} cat /proc/{}/status |
    awk '$1 == "VmHWM:" && $2 > peak { peak = $2 } END { print peak * 1024 / 1e6 }'
}

# Usage: cpu_seconds PID... What these processes have used so far, with their children that have ended.
cpu_seconds() {
  printf '/proc/%s/stat\n' "$@" | { xargs cat 2>/dev/null || true; } |
    awk -v hertz="$(getconf CLK_TCK)" '{ ticks += $14 + $15 + $16 + $17 } END { print ticks / hertz }'
}

# Usage: pids_of router|nodes|postgres
pids_of() {
  jq --arg role "$1" '[.regions[].pids[$role]] | flatten[]' "$cluster_dir/cluster.json"
}

# Prints the CPU seconds of each role, as JSON.
cpu_by_role() {
  local role pids children
  for role in router nodes postgres; do
    mapfile -t pids < <(pids_of "$role")
    mapfile -t children < <(pgrep --parent "$(IFS=, && echo "${pids[*]}")")
    echo "{\"$role\": $(cpu_seconds "${pids[@]}" "${children[@]}")}"
  done | jq --slurp --compact-output add
}

# How often some server has stopped using a node.
ejections() {
  cat "$cluster_dir"/logs/*.log | { grep --count 'a node is out of use' || true; }
}

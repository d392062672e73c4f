# shellcheck shell=bash
# Paced jobs on four pretend hosts at 1 Gbit/s. The scripts that source this have set $build and $cluster.
# shellcheck disable=SC2154

# set_rate HOST_NUMBER RATE: that of its link, in both directions. The switch is in the namespace of the first process.
set_rate() {
  local limit="root tbf rate $2 burst 256kb latency 20ms"
  # shellcheck disable=SC2086 # The limit is several words.
  nsenter --target 1 --net tc qdisc replace dev "port$1-0" $limit
  "$cluster" --on "node$1" "tc qdisc replace dev eth0 $limit"
}

# start_paced ALGORITHM ARGUMENT...: one rank of paced_rank on each host. An empty algorithm is Tutti's choice.
start_paced() {
  local rank
  export STOP_FILE=$work/stop PAUSE_FILE=$work/pause
  export TUTTI_SECRET=sesame WORLD_SIZE=4 MASTER_ADDR=node0 MASTER_PORT=29500
  : >"$log"
  ranks=()
  for rank in 0 1 2 3; do
    "$cluster" --on "node$rank" "echo rank $rank has pid \$\$; RANK=$rank ${1:+TUTTI_ALGO=$1} exec $build/bin/paced_rank ${*:2}" \
      >>"$log" 2>&1 &
    ranks+=($!)
  done
  await 4 runs
}

stop_paced() {
  # shellcheck disable=SC2046 # One word for each rank.
  kill -KILL $(pid_of '[0-9]+') 2>/dev/null || true
  wait "${ranks[@]}" 2>/dev/null || true
}

# shellcheck shell=bash
# Shared by the scripts that start whole jobs. Each case is a function `case_NAME`; exit status 77 means skipped.
# shellcheck disable=SC2034 # The scripts that source this one use it.
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
output=

fail() {
  printf '%s\n--- %s\n' "$output" "$1" >&2
  exit 1
}

skip() {
  echo "Skipped: $1"
  exit 77
}

# Both keep the command's output for `expect`.
succeeds() { output=$("$@" 2>&1) || fail "exit status $? from: $*"; }
fails() { ! output=$("$@" 2>&1) || fail "no failure from: $*"; }

# expect COUNT PATTERN: that many lines match. COUNT may be `some`.
expect() {
  local found
  found=$(grep -cE -- "$2" <<<"$output" || true)
  [[ $found == "$1" || ($1 == some && $found != 0) ]] || fail "$found lines, not $1, match: $2"
}

# ---- Pretend hosts ----

# shellcheck disable=SC2154 # The scripts that have pretend hosts set it.
on() { "$cluster" --on "$@"; }

# add_network INTERFACE ADDRESSES ADDRESSES: a cable between node0 and node1, with each side's addresses.
add_network() {
  ip link add "$1" type veth peer name "$1" netns "$(<"$NETNS_CLUSTER/node1")"
  local node=0 addresses address
  for addresses in "${@:2}"; do
    for address in $addresses; do on node$node "ip address add $address dev $1 $([[ $address != *:* ]] || echo nodad)"; done
    on node$((node++)) ip link set "$1" up
  done
}

# ---- Jobs in the background ----

# start COMMAND...: its output goes to $log. The worker watches $STOP_FILE and $PAUSE_FILE.
start() {
  scratch=$(mktemp -d)
  log=$scratch/log
  export STOP_FILE=$scratch/stop PAUSE_FILE=$scratch/pause
  : >"$log"
  "$@" >>"$log" 2>&1 &
  job=$!
  trap 'kill -KILL $(pid_of "[0-9]+") 2>/dev/null || true; rm -rf "$scratch"' EXIT
}

pid_of() { sed -nE "s/^rank $1 has pid ([0-9]+)$/\1/p" "$log"; }

# await COUNT PATTERN
await() {
  local tries
  for ((tries = 0; tries < 1200; ++tries)); do
    output=$(<"$log")
    if (($(grep -cE -- "$2" <<<"$output" || true) >= $1)); then return; fi
    sleep 0.05
  done
  fail "fewer than $1 lines came that match: $2"
}

sent_on() { cat "/sys/class/net/$1/statistics/tx_bytes"; }

# await_data_on INTERFACE...: far more than probes and the control plane send.
await_data_on() {
  local interface goal tries
  for interface; do
    goal=$(($(sent_on "$interface") + 1000000))
    for ((tries = 0; $(sent_on "$interface") < goal; ++tries)); do
      ((tries < 1200)) || { output=$(<"$log") && fail "$interface carries no data"; }
      sleep 0.05
    done
  done
}

finish() {
  touch "$STOP_FILE"
  local status=0
  wait "$job" || status=$?
  output=$(<"$log")
  ((status == 0)) || fail "the job's exit status is $status"
}

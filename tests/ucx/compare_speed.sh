#!/usr/bin/env bash
# Usage: compare_speed.sh BUILD_FOLDER [RUNS]
# Median one-way microseconds of a ping-pong on this host: the plugin, ucx_perftest, and ucx_perftest with the
# plugin's header size and failure reporting. Runs alternate, so that all see the same load.
set -euo pipefail
build=$1
runs=${2:-5}
export UCX_NET_DEVICES=lo UCX_WARN_UNUSED_ENV_VARS=n

plugin() {
  "$build/bin/tutti-net-bench" "$build/lib/tutti/libtutti-net-ucx.so" --min="$1" --max="$1" --slice="$1" |
    awk 'END { print $4 }'
}

perftest() {
  local bytes=$1 port=$((20000 + RANDOM % 10000))
  shift
  local options=(-t ucp_am_lat -s "$bytes" -n $((bytes > 65536 ? 40 : 4000)) -w $((bytes > 65536 ? 4 : 400)) -p "$port" "$@")
  timeout 20 ucx_perftest "${options[@]}" -c 0 >/dev/null 2>&1 &
  sleep 0.15
  timeout 20 ucx_perftest 127.0.0.1 "${options[@]}" -c 1 2>&1 | awk '$1 == "Final:" { print $3 }'
  wait
}

median() { printf '%s\n' "$@" | sort -g | sed -n "$((($# + 1) / 2))p"; }

printf '%9s %8s %10s %10s %14s\n' transport bytes plugin perftest 'with header'
for transport in tcp sm; do
  export UCX_TLS=$transport
  for bytes in 8 4194304; do
    ours=() bare=() alike=()
    for ((run = 0; run < runs; ++run)); do
      ours+=("$(plugin $bytes)")
      bare+=("$(perftest $bytes)")
      alike+=("$(UCX_MM_ERROR_HANDLING=y UCX_CMA_MEMORY_INVALIDATE=y perftest $bytes -H 56 -e)")
    done
    printf '%9s %8s %10s %10s %14s\n' $transport $bytes "$(median "${ours[@]}")" "$(median "${bare[@]}")" \
      "$(median "${alike[@]}")"
  done
done

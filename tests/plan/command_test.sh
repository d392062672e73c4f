#!/usr/bin/env bash
# Usage: command_test.sh PROGRAM
# `tutti plan`, as a user runs it.
set -euo pipefail
program=$1

# expect EXIT_CODE PATTERN ARGUMENT...
expect() {
  local status=0 output
  output=$("$program" plan "${@:3}" 2>&1) || status=$?
  # shellcheck disable=SC2053
  [[ $status == "$1" && $output == *$2* ]] && return
  echo "FAILED: 'plan ${*:3}' gave $status, and should give $1 and '$2':"$'\n'"$output" >&2
  exit 1
}

expect 0 'takes direct.*0  send *input?0? to rank 1*recv_reduce' all_reduce 8 --ranks 2
expect 0 '20 ranks and 3 hosts*Rank 16 has*verifier proved' reduce_scatter 64K --ranks-per-host 8,8,4 --rank 16 --verify
expect 0 'takes double_tree*verifier proved' reduce 4M -n 11 --hosts 5 --root 7 --in-place --algo double_tree --verify
expect 0 'takes star' all_reduce 8 --ranks 8 --cores 2
expect 0 'takes in_network*network_reduce' all_reduce 16M --hosts 4 --speed 1000 --reducers 4 --verify
expect 0 'ring *too many steps' all_reduce 16M --ranks 131072 --hosts 16384
expect 0 'has 396 steps in 198 rounds*356 more steps' all_reduce --hosts 100 --algo ring
expect 0 '"format_version": 1,*"verified": true,*"omitted_steps": 0,*"round": 197' \
  all_reduce --hosts 100 --algo ring --all-steps --verify --json
expect 0 'takes recursive_doubling*verifier proved' scan 8 --hosts 64 --verify
expect 0 'takes ring*verifier proved' exclusive_scan 64M --hosts 8 --in-place --verify
expect 0 'takes tree*verifier proved' reduce 8 --hosts 100 --root 40 --operator ordered --verify
expect 0 'executor is short_messages: ' all_reduce 8 --ranks 2
expect 0 'executor is relayed_boards: ' all_reduce 1M --ranks 2
expect 0 '"operator": null,*"executor": "shared_board"' broadcast 1M --ranks 4 --algo direct --json
expect 0 '"operator": "commutative",*"executor": "messages"' all_reduce 1M --ranks 2 --operator commutative --json
expect 0 'executor is messages: ' all_reduce 8 --hosts 2
expect 0 'takes compressed*in the wire format*wire?2? to rank*verifier proved' \
  all_reduce 16M --ranks-per-host 3,2,1 --compress int8 --verify
expect 0 'takes halving_doubling*compressed' all_reduce 16M --hosts 4 --speed 400000 --compress bfloat16
expect 2 'neither --reproducible' all_reduce --compress int8 --reproducible
# One message of 1 GiB at 1 Gbit/s, and one empty one with a latency of 2 s.
expect 0 'direct * 8.59 s' broadcast 1G --hosts 2 --speed 1000
expect 0 'direct * 2.00 s' barrier --hosts 2 --latency 2000000

# An adapter sends 2 (H - 1) / H of its eighth of the buffer, or of its quarter.
expect 0 '"launches": 1,*"busiest_adapter_bytes": 234881024' all_reduce 1G --gpu -n 64 --hosts 8 --adapters 8 --json
expect 0 'On GPU buffers*1 launch of * blocks, with windows of*adapter sends 268435456 bytes*verifier proved' \
  all_reduce 1G --gpu -n 16 --hosts 2 --adapters 4 --verify
# One slice of 1,000 bytes takes 8 ms at 1 Mbit/s.
expect 0 'slice between hosts has 1000 bytes*direct * 8.0? ms' broadcast 1000 --gpu --hosts 2 --speed 1
expect 0 'direct * 2.00 s' broadcast 3000 --gpu --hosts 2 --latency 2000000
expect 0 '"slice_bytes": 131072,*"busiest_adapter_bytes": 0' all_gather 1G --gpu -n 16 --json
expect 0 'executor is fused_kernel*needs no plan' all_reduce --gpu
expect 0 'takes in_network*verifier proved' all_reduce 16M --gpu -n 8 --hosts 4 --rails 2 --algo in_network --verify
expect 0 'takes rails*host buffers*[*] rails*verifier proved' all_to_all --ranks-per-host 3,2 --algo rails --verify

# The table is for this shape, and gives all_reduce the ring up to 64 bytes and the tree up to 1024.
table=$(dirname "$0")/../runtime/samples/tuning_v1.json
tuned=(--ranks-per-host '2,1' --tuning-file "$table")
expect 0 'takes ring.?The tuning table names ring.*verifier proved' all_reduce 64 "${tuned[@]}" --verify
expect 0 '"algorithm": "tree",*"outcome": "taken",*"algorithm": "tree"' all_reduce 65 "${tuned[@]}" --json
expect 0 'takes star*names ring, but --algo comes first' all_reduce 64 "${tuned[@]}" --algo star
# Otherwise the choice is the one that the same call gets without a table.
by_model() { "$program" plan "$@" | sed -n 1p; }
expect 0 "$(by_model all_reduce 1025 --ranks-per-host 2,1)*no rule" all_reduce 1025 "${tuned[@]}"
expect 0 "$(by_model all_reduce 64 --ranks-per-host 2,1 --reproducible)*names ring, which cannot serve" \
  all_reduce 64 "${tuned[@]}" --reproducible
expect 0 "$(by_model all_reduce 64 -n 3)*made for 3 ranks on 2 hosts*this job has 3 ranks on 1 host" \
  all_reduce 64 -n 3 --tuning-file "$table"
expect 1 'Cannot read the tuning table*Check --tuning-file' all_reduce --tuning-file "$table.missing"
expect 1 'rules?1?.algorithm is "oak"' all_reduce --tuning-file <(sed s/tree/oak/ "$table")

expect 2 'Name a collective'
expect 2 '"9" is not an option' all_reduce 8 9
expect 2 "Did you mean 'all_reduce'" allreduce
expect 2 'which is no size' all_reduce lots
expect 2 'A barrier has no size' barrier 8
expect 2 "--ranks has '0'" all_reduce --ranks 0
expect 2 "--rank has '8'*from 0 to 7" all_reduce --rank 8
expect 2 "--speed has 'nan'" all_reduce --speed nan
expect 2 "--ranks-per-host has ''" all_reduce --ranks-per-host 8,
expect 2 'Give either' all_reduce --ranks-per-host 8,8 --hosts 2
expect 2 'only 2 ranks' all_reduce --ranks 2 --hosts 3
expect 2 'has no root' all_reduce --root 1
expect 2 'ring cannot serve this call*two_shot' all_reduce --algo ring --reproducible
expect 2 'ring cannot serve this call*halving_doubling' all_reduce --algo ring --operator ordered
expect 2 'gather has no operator' gather --operator ordered
expect 2 'built_in, commutative, ordered' reduce --operator sum
expect 2 'Give fewer ranks' all_gather 8 --hosts 131072 --verify
expect 2 'Add --gpu' all_reduce --adapters 8
expect 2 "--adapters has '0'" all_reduce --gpu --adapters 0
expect 2 '--cores applies to host buffers' all_reduce --gpu --cores 2
expect 2 'operator needs host buffers' all_reduce --gpu --operator ordered
expect 2 'rails cannot serve this call*direct' gather --gpu --algo rails
expect 2 'billion steps*Give fewer ranks' all_to_all --gpu --hosts 131072
expect 2 'Give a smaller size' all_to_all 1000000G --gpu -n 1024 --hosts 128

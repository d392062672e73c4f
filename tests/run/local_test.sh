#!/usr/bin/env bash
# `tutti run` without MPI, and `tutti tracker`.
# shellcheck disable=SC2016 # Dollars are for the ranks.
# shellcheck source=tests/run/common.sh
source "$(dirname "$0")/common.sh"
export TUTTI_SOCKET_IFNAME=lo
run=("$tutti" run --launcher local)

case_ranks_meet() {
  exits 0 env PATH=/nowhere "$tutti" run -n 3 "$worker" init-again
  expect 3 passed
  succeeds "${run[@]}" -n 2 sh -c 'echo $RANK/$WORLD_SIZE $LOCAL_RANK $MASTER_ADDR:$MASTER_PORT ${#TUTTI_SECRET} $(cat)' <<<typed
  expect 1 '^0/2 0 127.0.0.1:2[0-9]{4} 64 typed$'
  expect 1 '^1/2 1 127.0.0.1:2[0-9]{4} 64$'
  arguments_arrive 2 "${run[@]}" -n 2
}

case_output() {
  exits 0 "${run[@]}" -n 3 --tag-output sh -c 'printf "begun "; seq 2000 >&2; printf "by $RANK\nunfinished"'
  has_line '[1] begun by 1'
  has_line '[2] unfinished'
  expect 6000 '^\[[0-2]\] [0-9]+$'
  exits 3 "${run[@]}" -n 2 --survive --output-dir 'new/my logs' sh -c 'echo out $RANK; echo err $RANK >&2; exit $((RANK * 3))'
  expect 1 'See .*/new/my logs/rank-1.err'
  [[ $(cat 'new/my logs'/rank-{0.out,1.err}) == $'out 0\nerr 1' ]] || fail "the files hold something else"
  exits 1 "${run[@]}" -n 1 --output-dir /dev/null/logs true
  expect 1 'Cannot write /dev/null/logs/rank-0.out'
  succeeds bash -c '"$@" | head -n 1' - "${run[@]}" -n 2 --tag-output yes
}

case_torch() {
  exits 0 "${run[@]}" -n 2 --torch sh -c 'echo "torch=$TUTTI_TORCH"; exec "$0" world' "$worker"
  expect 2 '^torch=1$'
  expect 0 'not a setting'
}

case_nccl() {
  use_nccl_probe
  local own=$build/tests/run/own/libnccl.so.2 folder=$build/lib/tutti-nccl
  local show=(sh -c 'echo "$LD_PRELOAD $LD_LIBRARY_PATH"; exec "$0"' "$probe")
  exits 0 "${run[@]}" -n 1 "$probe"
  has_line 'its own NCCL'
  exits 0 env -u LD_PRELOAD -u LD_LIBRARY_PATH "${run[@]}" -n 2 --nccl "${show[@]}"
  expect 2 "^Tutti's NCCL$"
  expect 2 "^$folder/lib[nr]ccl.so.[12] $folder$"
  LD_PRELOAD="libm.so.6 $own" LD_LIBRARY_PATH=/mine exits 0 "${run[@]}" -n 1 --nccl "${show[@]}"
  has_line "Tutti's NCCL"
  expect 1 "^libm.so.6:$folder/lib[nr]ccl.so.[12]:$own $folder:/mine$"
}

case_nccl_in_another_folder() {
  use_nccl_probe
  mkdir 'my lib'
  cp -P "$build"/lib/libtutti.so* 'my lib'
  export LD_LIBRARY_PATH="$work/my lib"
  exits 1 "${run[@]}" -n 2 --nccl touch started
  expect 1 "needs $work/my lib/tutti-nccl/lib.*, which is missing on"
  [[ ! -e started ]] || fail "the program has started"
  cp -r "$build/lib/tutti-nccl" 'my lib'
  exits 0 "${run[@]}" -n 1 --nccl cat /proc/self/maps
  expect some '/my lib/tutti-nccl/lib'
  local folder
  for folder in 'a:b' '$LIB'; do
    cp -r 'my lib' "$folder"
    ln -sfn "$folder" link
    LD_LIBRARY_PATH=$work/link exits 1 "${run[@]}" -n 1 --nccl "$probe"
    expect 1 'cannot name .* to the loader'
  done
}

case_first_failure() {
  exits 7 "${run[@]}" -n 3 sh -c '[ $RANK != 2 ] || exit 7; exec sleep 100'
  expect 1 'rank 2 on .* failed first: it exited with status 7.$'
  expect 0 $'\x1e|\x1b'
  exits 137 "${run[@]}" -n 2 sh -c '[ $RANK != 1 ] || kill -KILL $$; exec sleep 100'
  expect 1 'rank 1 on .* killed by signal 9'
  exits 127 "${run[@]}" -n 2 ./missing
  expect some "cannot run './missing'"
}

case_survivors_go_on() {
  in_background "${run[@]}" -n 3 --survive sh -c '[ $RANK != 1 ] || exit 7; until [ -e go ]; do sleep 0.02; done; exit $RANK'
  await 1 'rank 1 .* go on'
  touch go
  job_exits 7
  expect 1 'rank 1 on .* failed first.* Then rank 2 failed'
}

case_nothing_is_left() {
  local signal
  for signal in INT TERM KILL; do
    in_background "${run[@]}" -n 2 bash -c "trap 'echo tidied; exit' INT TERM; $family; sleep 100 & wait"
    await 2 ready
    kill -$signal $job
    job_exits $((128 + $(kill -l $signal)))
    if [[ $signal == KILL ]]; then nothing_is_left 20; else nothing_is_left 0 && expect 2 tidied; fi
  done
  exits 0 "${run[@]}" -n 1 bash -c 'exec 8>>alive; flock -s 8; setsid sleep 100 &'
  nothing_is_left 0
}

case_ctrl_z() {
  ctrl_z_pauses "${run[@]}" -n 2
  ranks_have_tidied_up
}

case_ctrl_c() { ctrl_c_lets_ranks_tidy_up "${run[@]}" -n 2; }
case_nohup() { survives_hangup "${run[@]}" -n 2; }

describe_two_nodes() {
  { taskset -c 0 true && taskset -c 1 true; } || skip "CPUs 0 and 1 are not both allowed."
  export TUTTI_TOPOLOGY_FILE=$samples/two_nodes.xml
  [[ $("$tutti" topo 2>&1) != *"without hwloc"* ]] || skip "Tutti was built without hwloc."
  on_both=(taskset -c 0-1 "${run[@]}" --tag-output)
  show=(awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status)
}

case_binding_near_an_adapter() {
  describe_two_nodes
  unshare --mount true 2>/dev/null || skip "a pretend adapter needs root, with mount namespaces."
  mkdir -p class/infiniband/mlx5_0 0000:80:01.0
  ln -s "$work/0000:80:01.0" class/infiniband/mlx5_0/device
  CUDA_VISIBLE_DEVICES=-1 exits 0 unshare --mount sh -c 'mount --bind class /sys/class && exec "$@"' - "${on_both[@]}" -n 1 "${show[@]}"
  has_line '[0] 1'
}

case_binding() {
  describe_two_nodes
  CUDA_VISIBLE_DEVICES=1,0 exits 0 "${on_both[@]}" -n 3 "${show[@]}"
  expect 3 '^(\[0\] 1|\[1\] 0|\[2\] 1)$'
  CUDA_VISIBLE_DEVICES=-1 exits 0 "${on_both[@]}" -n 4 "${show[@]}"
  expect 4 '^(\[[01]\] 0|\[[23]\] 1)$'
  exits 0 "${on_both[@]}" -n 2 --bind none "${show[@]}"
  expect 2 ' 0-1$'
}

case_tracker() {
  export TUTTI_SECRET=sesame
  in_background "$tutti" tracker -n 2 --host 127.0.0.1
  await 1 '^TUTTI_TRACKER=127.0.0.1:[0-9]+$'
  local address=$output
  exits 1 "$tutti" tracker --host 127.0.0.1 --port "${address##*:}"
  exits 1 env "$address" TUTTI_SECRET=other "$worker" send-once
  env "$address" "$worker" send-once >/dev/null &
  exits 0 env "$address" "$worker" send-once
  job_exits 0

  in_background "$tutti" tracker --host 127.0.0.1 --until signal
  await 1 TUTTI_TRACKER
  address=$output
  exits 0 env "$address" WORLD_SIZE=1 CHILD='kill -KILL $PPID' sh -c '"$0" run-child; [ $? = 137 ]' "$worker"
  await 1 'vanished without finalize.* It goes on'
  exits 0 env "$address" WORLD_SIZE=1 "$worker" world
  kill $job
  job_exits 0
  exits 1 "$tutti" tracker -n 2 --host 127.0.0.1 --timeout 1
  exits 2 "$tutti" tracker --order tsak
  expect 1 "Did you mean 'task'"
}

"case_$2"

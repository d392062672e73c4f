# shellcheck shell=bash
# What signals and terminals do to a job, under every launcher. Each check takes a `tutti run` for two ranks.
# shellcheck disable=SC2016,SC2154 # Dollars are for the ranks, and the variables are those of common.sh.

# await_states PATTERN: the programs of both ranks get into that state of `ps`.
await_states() {
  local tries
  for ((tries = 0; tries < 600; ++tries)); do
    [[ $(cut -d ' ' -f 3 "/proc/$(<pid.0)/stat" "/proc/$(<pid.1)/stat" | grep -c "$1") == 2 ]] && return
    sleep 0.05
  done
  output=$(<"$log")
  fail "the ranks did not get into the state $1"
}

# Starts an interactive shell on a terminal, whose keyboard is descriptor 7, and types a command for `rank`. Its
# prompt gives the last status. What is typed before that has come may go to the job.
type_at_terminal() {
  command -v script >/dev/null || skip "script is missing. Install util-linux."
  mkfifo keyboard
  in_background sh -c 'exec script -qec "bash --norc --noediting -i" /dev/null <keyboard'
  exec 7>keyboard
  echo "PS1='[last \$?] '; $(printf '%q ' "$@") bash rank" >&7
}

close_terminal() {
  echo 'exec true' >&7
  job_exits 0
}

# A rank that ends only when both have had a signal. Rank 0 echoes its input.
write_tidy_rank() {
  echo 'trap ": >tidied.$RANK; until [ -e tidied.0 -a -e tidied.1 ]; do :; done; exit" INT TERM
    if ((RANK == 0)); then sed -u "s/^/rank got /" <&0 & else sleep 100 & fi
    echo $! >pid.$RANK; echo ready; while :; do sleep 0.02; done' >rank
}

ranks_have_tidied_up() {
  expect 0 failed
  [[ -e tidied.0 && -e tidied.1 ]] || fail "a rank got no signal that it could catch"
}

# press_ctrl_z ROUND
press_ctrl_z() {
  printf '\032' >&7
  await "$1" Stopped
  await_states T
}

ctrl_z_pauses() {
  write_tidy_rank
  type_at_terminal "$@"
  await 2 ready
  press_ctrl_z 1
  echo fg >&7
  await_states S
  echo 'a line' >&7
  await 1 'rank got a line'
  press_ctrl_z 2
  # The shell signals the whole process group.
  echo 'kill %1' >&7
  await 1 'ended the job on signal 15'
  close_terminal
}

# What is typed for the shell waits at the terminal for a while. A launcher that tried to read it would be stopped.
goes_on_in_the_background() {
  echo 'sleep 100 & echo $! >pid.$RANK; echo ready; until [ -e go ]; do sleep 0.02; done' >rank
  type_at_terminal "$@"
  await 2 ready
  press_ctrl_z 1
  echo 'bg; echo "waiting $((6 * 7))"; wait %1; echo "status $?"; exit' >&7
  await 1 'waiting 42'
  await_states S
  echo 'typed ahead' >&7
  await 1 'typed ahead'
  touch go
  job_exits 0
  expect 1 'status 0'
}

ctrl_c_lets_ranks_tidy_up() {
  write_tidy_rank
  type_at_terminal "$@"
  await 2 ready
  printf '\003' >&7
  await 1 'last 130'
  close_terminal
  expect 1 'ended the job on signal 2'
  ranks_have_tidied_up
}

# A shell sends SIGHUP to the process group of each job.
survives_hangup() {
  in_background setsid nohup "$@" sh -c 'trap "echo got USR1" USR1; echo ready; until [ -e go ]; do sleep 0.02 & wait; done; echo done'
  await 2 ready
  kill -HUP -- "-$job"
  # It follows the SIGHUP through the launcher.
  kill -USR1 "$job"
  await 2 'got USR1'
  touch go
  job_exits 0
  expect 2 'got USR1'
  expect 2 '^done'
}

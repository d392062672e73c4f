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

# Starts an interactive shell on a terminal, whose keyboard is descriptor 7, and types a command for `rank`.
type_at_terminal() {
  command -v script >/dev/null || skip "script is missing. Install util-linux."
  mkfifo keyboard
  in_background sh -c 'PS1= exec script -qec "bash --norc --noediting -i" /dev/null <keyboard'
  exec 7>keyboard
  echo "$(printf '%q ' "$@") bash rank" >&7
}

close_terminal() {
  echo 'echo "status $?"; exit' >&7
  job_exits 0
  expect 1 "status $1"
  rm keyboard
}

ctrl_z_pauses() {
  echo 'sleep 100 & echo $! >pid.$RANK; echo ready; until [ -e go ]; do sleep 0.02; done' >rank
  type_at_terminal "$@"
  await 2 ready
  local round
  for round in 1 2; do
    printf '\032' >&7
    await $round Stopped
    await_states T
    # What is typed now is the shell's, and a launcher that tried to read it could fail.
    echo 'echo typed $((6 * 7))' >&7
    await $round 'typed 42'
    echo 'fg; echo "status $?" >>statuses' >&7
    await_states S
  done
  touch go
  until [[ -s statuses && $(wc -l <statuses) == 2 ]]; do sleep 0.02; done
  close_terminal 0
  [[ $(tail -n 1 statuses) == 'status 0' ]] || fail "the job ended with $(tail -n 1 statuses)"
}

ctrl_c_lets_ranks_tidy_up() {
  echo 'trap "touch tidied.$RANK; until [ -e tidied.0 -a -e tidied.1 ]; do :; done; exit" INT TERM
    echo ready; sleep 100 & wait' >rank
  type_at_terminal "$@"
  await 2 ready
  printf '\003' >&7
  await 1 'ended the job on signal 2'
  close_terminal 130
  expect 0 failed
  [[ -e tidied.0 && -e tidied.1 ]] || fail "a rank got no signal that it could catch"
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

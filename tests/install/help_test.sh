#!/usr/bin/env bash
# Usage: help_test.sh PROGRAM MANUAL
# Every command has the same manners, and the manual page and the completion know all its options.
set -euo pipefail
program=$1 manual=$2
fail() { echo "FAILED: $*" >&2; exit 1; }

# shellcheck source=launcher/completion.bash
source "$(dirname "$0")/../../launcher/completion.bash"
completions() {
  COMP_WORDS=("$program" "$@") COMP_CWORD=$#
  _tutti
  echo "${COMPREPLY[*]}"
}
expect_completions() { [[ $(completions "${@:2}") == "$1" ]] || fail "'${*:2}' completes to: $(completions "${@:2}")"; }

expect_completions "reducer report run" r
expect_completions "--html --help" bench --h
expect_completions "all_gather all_gather_v" bench --json all_g
expect_completions "--net --nccl" run --n
expect_completions "bfloat16" bench -d b
expect_completions "" bench --html ""

page=$(sed 's/\\-/-/g' "$manual")
[[ $page == *".B TUTTI_TIMEOUT (default 600)"* ]] || fail "the manual lacks the settings."
for command in $(completions "" | sed 's/--[a-z]*//g'); do
  help=$("$program" "$command" --help)
  [[ $help == Usage:*Example*"tutti $command"* ]] || fail "the help of $command has no usage or no example."
  status=0
  message=$("$program" "$command" --hepl 2>&1) || status=$?
  [[ $status == 2 && $message == *"Did you mean '--help'?"* ]] || fail "$command --hepl gave $status: $message"
  section=${page#*".SS tutti $command"}
  for option in $(completions "$command" --); do
    grep -qE "^\.B (-., )?$option( |$)" <<<"${section%%.SS*}" || fail "the manual lacks $option of $command."
  done
done
if command -v mandoc >/dev/null; then mandoc -T lint -W warning "$manual"; fi

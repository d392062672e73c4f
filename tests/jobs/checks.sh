# Shared by the scripts that start whole jobs. Each case is a function `case_NAME`; exit status 77 means skipped.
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

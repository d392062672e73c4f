#!/usr/bin/env bash
# Usage: cpp_misuse_test.sh COMPILER INCLUDE_FOLDER
# Mistakes with tutti.hpp do not compile, and the compiler's errors say what is wrong.
set -euo pipefail

errors=$(
  "$1" -std=c++20 -fsyntax-only -I "$2" -x c++ - 2>&1 <<'PROGRAM' | grep -E 'error:|= delete' || true
#include <tutti/tutti.hpp>
struct Cell { double mass, heat; };
void misuse(tutti::Group world, std::vector<double>& values, tutti_stream_t raw, double bias) {
  (void)world.all_reduce(Cell{}, TUTTI_SUM);
  world.all_reduce(values, [](int a, int b) { return a + b; });
  world.all_reduce(values, [bias](double a, double b) mutable { return a + b + ++bias; });
  world.all_reduce(values, [bias](double a, double b) { return a + b + bias; }, raw);
  (void)world.isend(std::vector<double>(9), 0);
  (void)tutti::Located<Cell>{};
}
PROGRAM
)

for words in "built-in operators take numbers" "not of the items' type" "must not be mutable" "needs a tutti::Stream" \
  "A temporary is gone" "holds a number and an integer index"; do
  if [[ $errors != *"$words"* ]]; then
    printf 'FAILED: no error says "%s". The errors were:\n%s\n' "$words" "$errors" >&2
    exit 1
  fi
done

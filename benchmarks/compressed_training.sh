#!/usr/bin/env bash
# Trains examples/fashion_mnist on 4 pretend hosts, with and without compression, and compares the test accuracies.
# It fails if a run differs from its plain twin by more than 0.5 points, or was not compressed. Needs root and Open MPI.
#
#   [FORMAT=int8] [SEEDS=5] [EPOCHS=3] [RATE=1gbit] benchmarks/compressed_training.sh PATH_OF_FASHION_MNIST
set -euo pipefail
program=$(realpath "${1:?Name the program, such as build/release/bin/fashion_mnist}")
format=${FORMAT:-int8} epochs=${EPOCHS:-3}
cluster=$(dirname "$(realpath "$0")")/../tests/tools/netns-cluster

# accuracies FORMAT SEED: the last ones of the narrow and the wide model.
accuracies() {
  local output model used
  output=$("$cluster" --hosts 4 --rate "${RATE:-1gbit}" mpirun -n 4 -x TUTTI_COMPRESS="$1" -x TUTTI_DEBUG=debug \
    -x TUTTI_DEBUG_SUBSYS=plan "$program" "$epochs" /usr/share/datasets/fashion-mnist "$2" 2>&1) ||
    { echo "$output" >&2 && return 1; }
  for model in narrow wide; do
    used=none
    [[ $output != *"\"$model\" uses compressed"* ]] || used=$format
    [[ $used == "$1" ]] || { echo "With TUTTI_COMPRESS=$1, the $model model's calls took $used." >&2 && return 1; }
    sed -n "s/^$model  *epoch $epochs .*accuracy \(.*\)%/\1/p" <<<"$output" | grep . ||
      { echo "The $model model printed no accuracy for epoch $epochs." >&2 && return 1; }
  done
}

for ((seed = 0; seed < ${SEEDS:-5}; seed++)); do
  plain=$(accuracies none "$seed")
  compressed=$(accuracies "$format" "$seed")
  paste <(printf "$seed %s\n" narrow wide) <(echo "$plain") <(echo "$compressed")
done | awk -v format="$format" '
  BEGIN { printf "Seed  Model    plain %9s  Difference\n", format }
  {
    printf "%4d  %-6s  %6.2f %9.2f  %+10.2f\n", $1, $2, $3, $4, $4 - $3
    sum += $4 - $3
    if (($4 - $3) ^ 2 > worst ^ 2) worst = $4 - $3
  }
  END {
    if (NR > 0) printf "Mean difference %+.2f points, largest %+.2f\n", sum / NR, worst
    exit worst ^ 2 > 0.25
  }'

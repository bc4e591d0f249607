#!/usr/bin/env bash
# usage: shards.sh COMMAND [ARGUMENT...]
# Runs a Catch2 command as NCCL_CPP_TEST_JOBS shards at once, three by default. On a GPU, most of a
# test's time goes into starting NCCL or waiting for a deadline, so the shards hardly slow each other.
set -euo pipefail

shards=${NCCL_CPP_TEST_JOBS-3}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; cat "$folder"/*; exit 143' TERM
for ((shard = 0; shard < shards; shard++)); do
  # With one seed, all shards see the tests in the same order.
  "$@" --rng-seed 1 --shard-count "$shards" --shard-index "$shard" >"$folder/$shard" 2>&1 &
  pids+=($!)
done

result=0
for shard in "${!pids[@]}"; do
  status=0
  wait "${pids[shard]}" || status=$?
  cat "$folder/$shard"
  # A failure outweighs a skip.
  if ((status != 0 && (result == 0 || result == 77))); then result=$status; fi
done
exit "$result"

#!/usr/bin/env bash
# usage: processes.sh RANKS PROGRAM [ARGUMENT...]
# Runs a test program as one process for each rank. Each poses as a host of its own, so that any
# NCCL lets them share a GPU. Prints rank 0's output, and that of any rank that fails.
set -euo pipefail

ranks=$1
shift
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

pids=()
# Cut off from outside, it ends its ranks and shows how far they came.
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; cat "$folder"/log*; exit 143' TERM
for ((rank = 0; rank < ranks; rank++)); do
  NCCL_HOSTID="host$rank" NCCL_CPP_TEST_FOLDER=$folder NCCL_CPP_TEST_RANKS=$ranks \
    NCCL_CPP_TEST_PROCESS=$rank timeout 280 "$@" --order decl --abort >"$folder/log$rank" 2>&1 &
  pids+=($!)
done

result=0
for rank in "${!pids[@]}"; do
  status=0
  wait "${pids[rank]}" || status=$?
  if ((rank == 0 || status != result)); then cat "$folder/log$rank"; fi
  if ((status != 0)); then result=$status; fi
done
exit "$result"

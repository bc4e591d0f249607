#!/usr/bin/env bash
# usage: torchrun.sh MEMBER
# Starts a job with the real torchrun. Rank 1 fails at first, so it is the restart that must meet.
set -euo pipefail
# shellcheck source=tests/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"

command -v torchrun >/dev/null || skip "no torchrun"
read -r gpus _ < <("$1" has_gpu)
if ((gpus == 0)); then export NCCL_CPP_TEST_SOLO=1; fi
# shellcheck disable=SC2016
succeeds timeout 120 torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 3 --max-restarts 1 --no-python sh -c \
  '[ "$RANK.$TORCHELASTIC_RESTART_COUNT" != 1.0 ] && NCCL_HOSTID=host$RANK exec "$0" report' "$1"
has "rank 0 of 3" "rank 1 of 3" "rank 2 of 3"
grep ' of 3' <<<"$output"

#!/usr/bin/env bash
# usage: compare.sh BRIDGE
set -euo pipefail
# shellcheck source=tests/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"

command -v torchrun >/dev/null || skip "no torchrun"
python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || skip "no GPU"
CUDA_MODULE_LOADING=LAZY exec torchrun --standalone --local-addr 127.0.0.1 \
  --nproc-per-node "$NCCL_CPP_TEST_RANKS" "$(dirname "$0")/compare.py" "$1"

#!/usr/bin/env bash
# usage: sanitizer.sh COMPUTE_SANITIZER TEST_NCCL
# The tests of fused plans, with our kernels checked for bad accesses and uninitialised reads.
set -euo pipefail

"$2" --list-tags >/dev/null # Skips without a GPU.
check=("$1" --report-api-errors no --error-exitcode 1)
# It may run a process's kernels one at a time, so each rank has a process.
"$(dirname "$0")/../support/processes.sh" 2 "${check[@]}" --kernel-name kns=pack_kernel "$2" "[fused]"
# This tool must see every kernel that writes, and only with one rank can those wait for nothing.
NCCL_CPP_TEST_RANKS=1 "${check[@]}" --tool initcheck "$2" "a plan equals*,a plan takes 100*"

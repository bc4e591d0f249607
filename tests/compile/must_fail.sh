#!/usr/bin/env bash
# usage: must_fail.sh REASON COMPILER [ARGUMENT...]
# Passes if compiling gives exactly one error, and the output has the reason.
set -euo pipefail

reason=$1
shift
if output=$(LC_ALL=C "$@" -fsyntax-only 2>&1); then
  echo "it compiled"
  exit 1
fi
echo "$output"
grep -qF "nccl_cpp: $reason" <<<"$output"
[[ $(grep -c ' error: ' <<<"$output") == 1 ]]

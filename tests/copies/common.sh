# shellcheck shell=bash
# Gives a test a scratch folder, and runs each of its cases even after another has failed.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=tests/support/expect.sh
source "$here/../support/expect.sh"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0
export CUDA_VISIBLE_DEVICES='' NCCL_CPP_TIMEOUT=30

# usage: passes DESCRIPTION COMMAND...
passes() {
  local status=0
  output=$(timeout 60 "${@:2}" 2>&1) || status=$?
  if ((status == 0)); then
    echo "passed: $1"
  else
    printf 'FAILED with status %s: %s\n%s\n' "$status" "$1" "$output"
    failures=$((failures + 1))
  fi
}

finish() { exit $((failures > 0)); }

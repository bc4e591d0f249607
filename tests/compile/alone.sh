#!/usr/bin/env bash
# usage: alone.sh INCLUDE_FOLDER SHARE CHECK_ONLY_FLAG COMPILER [ARGUMENT...]
# Compiles each header as the only include of a file, then all of them into two files of one program.
# With NCCL_CPP_TEST_QUICK, SHARE says which are compiled alone: 0 or 1 for every other, or - for none.
# Skips if the compiler is not installed. mpi.hpp and nvtx.hpp come first in their own tests instead.
set -euo pipefail

include=$1 share=$2 check_only=$3
shift 3
command -v "$1" >/dev/null || exit 77
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# Only clang++ has a share. NCCL's own header would take a third of its time.
if [[ -n ${NCCL_CPP_TEST_QUICK-} && $share != - ]]; then
  "$@" -x c++-header - -o "$scratch/nccl.pch" <<<'#include <nccl.h>'
  precompiled=(-include-pch "$scratch/nccl.pch")
fi

number=0
while read -r header; do
  echo "#include <$header>" | tee -a "$scratch"/{one,two}.cpp >"$scratch/alone.cpp"
  number=$((number + 1))
  if [[ -n ${NCCL_CPP_TEST_QUICK-} && $share != $((number % 2)) ]]; then continue; fi
  "$@" "${precompiled[@]}" "$check_only" "$scratch/alone.cpp" -o "$scratch/out" || {
    echo "$header does not compile alone"
    exit 1
  }
done < <(find "$include" -type f ! -name mpi.hpp ! -name nvtx.hpp -printf '%P\n' | sort)

echo 'void* other() { return &nccl_cpp::detail::process::registry(); }' >>"$scratch/one.cpp"
echo 'void* other(); int main() { return other() != &nccl_cpp::detail::process::registry(); }' \
  >>"$scratch/two.cpp"
"$@" "$scratch"/{one,two}.cpp -o "$scratch/program"
"$scratch/program"

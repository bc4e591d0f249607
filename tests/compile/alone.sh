#!/usr/bin/env bash
# usage: alone.sh INCLUDE_FOLDER CHECK_ONLY_FLAG COMPILER [ARGUMENT...]
# Compiles each header as the only include of a file, then all of them into two files of one program.
# Skips if the compiler is not installed.
set -euo pipefail

include=$1 check_only=$2
shift 2
command -v "$1" >/dev/null || exit 77
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

while read -r header; do
  echo "#include <$header>" | tee -a "$scratch"/{one,two}.cpp >"$scratch/alone.cpp"
  "$@" "$check_only" "$scratch/alone.cpp" -o "$scratch/out" || {
    echo "$header does not compile alone"
    exit 1
  }
done < <(find "$include" -name '*.hpp' -printf '%P\n')

echo 'void* other() { return &nccl_cpp::detail::process::registry(); }' >>"$scratch/one.cpp"
echo 'void* other(); int main() { return other() != &nccl_cpp::detail::process::registry(); }' \
  >>"$scratch/two.cpp"
"$@" "$scratch"/{one,two}.cpp -o "$scratch/program"
"$scratch/program"

#!/usr/bin/env bash
# usage: alone.sh INCLUDE_FOLDER COMPILER [ARGUMENT...]
# Compiles each header as the only include of a file. Skips if the compiler is not installed.
set -euo pipefail

include=$1
shift
command -v "$1" >/dev/null || exit 77
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

while read -r header; do
  echo "#include <$header>" >"$scratch/alone.cpp"
  "$@" "$scratch/alone.cpp" -o "$scratch/out" || {
    echo "$header does not compile alone"
    exit 1
  }
done < <(find "$include" -name '*.hpp' -printf '%P\n')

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

# Only clang++ has a share. To save time it precompiles these, and starts each header from the first
# that the header includes anyway, which therefore hides no missing include.
bases=()
if [[ -n ${NCCL_CPP_TEST_QUICK-} && $share != - ]]; then
  bases=(nccl_cpp/{communicator/communicator,gpu/rank,backend/backend,core/error}.hpp)
fi
for i in "${!bases[@]}"; do
  "$@" -x c++-header -fpch-instantiate-templates - -o "$scratch/$i.pch" <<<"#include <${bases[i]}>"
done

number=0
while read -r header; do
  echo "#include <$header>" | tee -a "$scratch"/{one,two}.cpp >"$scratch/alone.cpp"
  number=$((number + 1))
  if [[ -n ${NCCL_CPP_TEST_QUICK-} && $share != $((number % 2)) ]]; then continue; fi
  precompiled=()
  if ((${#bases[@]} != 0)); then included=$("$@" -MM "$scratch/alone.cpp"); fi
  for i in "${!bases[@]}"; do
    if [[ $header != "${bases[i]}" && $included == *"${bases[i]}"* ]]; then
      precompiled=(-include-pch "$scratch/$i.pch")
      break
    fi
  done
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

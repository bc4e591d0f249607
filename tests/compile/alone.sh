#!/usr/bin/env bash
# usage: alone.sh INCLUDE_FOLDER SHARE CHECK_ONLY_FLAG COMPILER [ARGUMENT...]
# Compiles each header as the only include of a file: a public one header-only, and the others for
# separate compilation, since they declare functions that only the whole library defines.
# SHARE is `all`, `public`, or `detail`; the last two need clang++.
# Skips if the compiler is not installed. mpi.hpp and nvtx.hpp come first in their own tests instead.
set -euo pipefail

include=$1 share=$2 check_only=$3
shift 3
command -v "$1" >/dev/null || exit 77
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# Only clang++ has a share. To save time it precompiles these, and starts each header from the first
# that the header includes anyway, which therefore hides no missing include.
separate=(-DNCCL_CPP_SEPARATE_COMPILATION)
case $share in
  all) bases=() ;;
  public) bases=(nccl_cpp/{communicator,detail/boundary}.hpp) separate=() ;;
  detail) bases=(nccl_cpp/detail/{runtime/wait,runtime/registry,call/rank,backend/backend,base/fault}.hpp) ;;
esac
for i in "${!bases[@]}"; do
  "$@" "${separate[@]}" -x c++-header -fpch-instantiate-templates - -o "$scratch/$i.pch" <<<"#include <${bases[i]}>"
done

# Prints the library's headers that a header includes outside any #if, directly or not.
includes_of() {
  awk -v folder="$include" -v header="$1" '
    function visit(name,  file, line, depth, part) {
      file = folder "/" name
      while ((getline line <file) > 0) {
        depth += (line ~ /^#if/) - (line ~ /^#endif/)
        if (depth == 0 && line ~ /^#include "/ && split(line, part, "\"") && !seen[part[2]]++) {
          print part[2]
          visit(part[2])
        }
      }
    }
    BEGIN { visit(header) }'
}

status=0
while read -r header; do
  kind=public mode=()
  if [[ $header == */detail/* || $header == */implementation.hpp ]]; then kind=detail mode=("${separate[@]}"); fi
  [[ $share == all || $share == "$kind" ]] || continue
  echo "#include <$header>" >"$scratch/alone.cpp"
  included=$(includes_of "$header")
  for i in "${!bases[@]}"; do
    if [[ $header != "${bases[i]}" && $included == *"${bases[i]}"* ]]; then
      mode+=(-include-pch "$scratch/$i.pch")
      break
    fi
  done
  "$@" "${mode[@]}" "$check_only" "$scratch/alone.cpp" -o "$scratch/out" || {
    echo "$header does not compile alone"
    status=1
  }
done < <(find "$include" -type f ! -name mpi.hpp ! -name nvtx.hpp -printf '%P\n' | sort)
exit $status

#!/usr/bin/env bash
# usage: run.sh header_only|separate RELEASES [CMAKE_ARGUMENT...]
# Installs this checkout, and builds and runs on it a project that was written for release 0.1.0.
# names.txt and process_state.list are those of that release, and never change.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/support/expect.sh
source "$here/../support/expect.sh"

output=$1
case $1 in
  header_only) settings=(-DSEPARATE=OFF) ;;
  separate) settings=(-DSEPARATE=ON) ;;
  *) fail "the mode must be header_only or separate, not" ;;
esac
# Only the newest header has all names.
if [[ -e $2/complete ]]; then settings+=(-DNCCL_ROOT="$(realpath "$2/nccl-2.32.7")"); fi
mpi_libraries=()
for module in mpich ompi; do
  pkg-config --exists "$module" 2>/dev/null || continue
  settings+=(-DMPI_MODULE="$module")
  read -ra mpi_libraries < <(pkg-config --libs "$module")
  break
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# A member counts as used if any object's member of that name is, since a search knows no types.
sed 's|//.*||' "$here"/*.[ch]pp >sources
output=$(while read -r name; do
  case $name in
    '<'* | NCCL_CPP_*) pattern=$name ;;
    Feature::* | features::*) pattern="nc::$name" ;;
    *::*) pattern="\w*[])>]*(\.|::)${name#*::}" ;;
    *) pattern="nc::$name" ;;
  esac
  grep -qwE -- "$pattern" sources || echo "$name"
done <"$here/names.txt")
[[ -z $output ]] || fail "the project does not use"

succeeds cmake -S "$here/../.." -B package -DNCCL_CPP_BUILD_TESTS=OFF
succeeds cmake --install package --prefix prefix
succeeds cmake -S "$here" -B build -DCMAKE_PREFIX_PATH="$scratch/prefix" "${settings[@]}" "${@:3}"
succeeds cmake --build build

# Two thread ranks can share one GPU with these settings, and the rendezvous stays on this machine.
export NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_MAX_CTAS=4 CUDA_DEVICE_MAX_CONNECTIONS=32 \
  CUDA_MODULE_LOADING=EAGER NCCL_SOCKET_IFNAME=lo NCCL_CPP_TIMEOUT=60
unset NCCL_CPP_CHECK NCCL_CPP_LIBRARY
succeeds build/everything build/libplugin.so all
has "the plugin shares groups" "all results are right"
echo "$output"

# usage: linked NAME     Prints the path of a library that the program loads.
linked() { ldd build/everything | awk -v name="$1" 'index($1, name) == 1 { print $3 }'; }
nccl=$(linked libnccl.so)
cudart=$(linked libcudart.so)
[[ $nccl ]] || skip "the rest needs a shared NCCL"
succeeds build/loading "$nccl"
has "loaded NCCL"

# The same objects, with that of nccl_cpp::compiled if there is one, are now linked by hand.
mapfile -t objects < <(find build -name '*.o' ! -path '*/loading.dir/*' ! -path '*/plugin.dir/*' \
  ! -path '*/CompilerId*')
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' build/CMakeCache.txt)
succeeds "$compiler" "${objects[@]}" -Wl,--dynamic-list="$here/process_state.list" "$nccl" "$cudart" \
  -Wl,-rpath,"${nccl%/*}:${cudart%/*}" "${mpi_libraries[@]}" -ldl -pthread -o by_hand
succeeds ./by_hand build/libplugin.so
has "the plugin shares groups"

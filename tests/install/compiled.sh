#!/usr/bin/env bash
# usage: compiled.sh RELEASES CXX|NVCC
# nccl_cpp::compiled brings in only the libraries that a program's backend needs. With CXX it also
# comes through an installed library. With an nvcc, the project has no C++ and links no NCCL.
set -euo pipefail
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
install_package
cp -r "$source_folder/tests/install/downstream" .
nccl=$releases/nccl-2.22.3

if [[ $2 == CXX ]]; then
  succeeds configure -DNCCL_ROOT="$nccl"
  succeeds cmake --build build --target sum
  succeeds cmake --install build --prefix exported
  rm -r build
  succeeds cmake -S downstream -B build -DLANGUAGE=CXX -DNCCL_ROOT="$nccl" \
    -DEXPORTS="$scratch/exported/share/consumer/consumer.cmake"
  build_and_run 2.22.3
else
  [[ -x $2 ]] || skip "no nvcc 12.4 or later"
  unset CUDAToolkit_ROOT
  lay_out 2.22.3 only-header/include only-header/lib
  succeeds cmake -S downstream -B build -DLANGUAGE=CUDA -DCMAKE_CUDA_COMPILER="$2" \
    -DCMAKE_CUDA_ARCHITECTURES=80-virtual -DNCCL_CPP_LINK_NCCL=OFF -DNCCL_ROOT="$scratch/only-header"
  succeeds cmake --build build
fi

succeeds build/Host
has "sum 4"
NCCL_CPP_LIBRARY=$nccl/lib/libnccl.so.2 succeeds build/Dynamic
has "library 2.22.3"
succeeds readelf --dynamic build/Dynamic
[[ $output != *libnccl* ]] || fail "a Dynamic program needs NCCL"
succeeds readelf --dynamic build/Host
[[ $output != *libnccl* ]] || fail "a Host program needs NCCL"
# Each file that nvcc compiles registers itself with the CUDA runtime.
[[ $2 != CXX || $output != *libcudart* ]] || fail "a Host program needs CUDA"

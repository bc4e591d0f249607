#!/usr/bin/env bash
# usage: loading.sh RELEASES DYNAMIC_PROBE NCCL1_LIBRARY COMPILER
# Real libraries under programs that were built on other headers. No GPU is needed or used.
# CXX overrides the compiler.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=tests/support/expect.sh
source "$here/../support/expect.sh"
releases=$1 probe=$2 nccl1=$3 compiler=${CXX-$4}
needs "$releases/complete"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
unset NCCL_CPP_LIBRARY
export CUDA_VISIBLE_DEVICES=
cudart=$releases/cuda-11.8/lib:$releases/cuda-12.9/lib
export LD_LIBRARY_PATH=$cudart
library() { echo "$releases/nccl-$1/lib/libnccl.so.2"; }

# Linked: the newest header, -z now, and older libraries.
succeeds "$compiler" -std=c++17 -DPROBE_BACKEND=Linked -I"$here/../../include" \
  -I"$releases/nccl-2.32.7/include" -I"$releases/cuda-12.9/include" "$here/probe.cpp" \
  "$(library 2.32.7)" "$releases/cuda-12.9/lib/libcudart.so.12" -pthread -ldl -Wl,-z,now \
  -no-pie -fno-pie -o "$scratch/linked"
while read -r release features; do
  LD_LIBRARY_PATH=$releases/nccl-$release/lib:$cudart succeeds "$scratch/linked"
  has "library: $release $(library "$release")" "$features"
  if [[ $release == 2.32.7 ]]; then
    has "option: Error" "no usable GPU"
  else
    has "option: Unsupported" "NCCL 2.27 is needed for the option comm_name" \
      "the library is $release ($(library "$release")) and the header was 2.32.7"
  fi
  succeeds "$probe" "$(library "$release")"
  has "available: 1" "library: $release $(library "$release")" "$features"
done <<END
2.9.9 send_recv 1, avg 0, fp8 0, native_gather 0
2.11.4 send_recv 1, avg 1, fp8 0, native_gather 0
2.14.3 send_recv 1, avg 1, fp8 0, native_gather 0
2.18.3 send_recv 1, avg 1, fp8 0, native_gather 0
2.22.3 send_recv 1, avg 1, fp8 0, native_gather 0
2.26.5 send_recv 1, avg 1, fp8 1, native_gather 0
2.32.7 send_recv 1, avg 1, fp8 1, native_gather 1
END

# Dynamic: where it looks, in which order.
old=$(library 2.18.3) new=$(library 2.22.3)
succeeds readelf --dynamic "$probe"
[[ $output != *libnccl* ]] || fail "the Dynamic probe links NCCL"
LD_LIBRARY_PATH=${new%/*}:$cudart succeeds "$probe"
has "library: 2.22.3"
LD_LIBRARY_PATH=${new%/*}:$cudart succeeds "$probe" "preload:$old"
has "library: 2.18.3"
NCCL_CPP_LIBRARY=$' '$old$'\r\n' succeeds "$probe"
has "library: 2.18.3"
NCCL_CPP_LIBRARY=$old succeeds "$probe" "$new"
has "library: 2.22.3"

# One library for a process, under any name.
ln -s "$old" "$scratch/same file.so"
succeeds "$probe" "$old" "$scratch/same file.so"
[[ $output != *load:* ]] || fail "the same file was refused"
for first in "$old" "preload:$old"; do
  succeeds "$probe" "$first" "$new"
  has "load: Error" "cannot load $new" "already has the NCCL in $old" "library: 2.18.3"
done

# Failures say what was tried, never turn to another copy, and bind nothing.
NCCL_CPP_LIBRARY=/no/such.so LD_LIBRARY_PATH=${new%/*}:$cudart succeeds "$probe"
has "available: 0" "cannot load /no/such.so from NCCL_CPP_LIBRARY" "No such file"
echo "not a library" >"$scratch/libnccl.so.2"
LD_LIBRARY_PATH=$scratch:$cudart succeeds "$probe"
has "available: 0" "a copy already in this process" "libnccl.so.2 on the loader's search path" \
  "Set NCCL_CPP_LIBRARY"
succeeds "$probe" libm.so.6 "$nccl1" "$old"
has "libm.so.6 is not NCCL" "Unsupported" "the major releases differ: the library is 1.x ($nccl1)" \
  "library: 2.18.3"

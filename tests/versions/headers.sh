#!/usr/bin/env bash
# usage: headers.sh RELEASES COMPILER [ARGUMENT...]
# Compiles everything.cpp against the real headers of each release, and of each major CUDA.
# CXX overrides the compiler.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=tests/support/expect.sh
source "$here/../support/expect.sh"
releases=$1
shift
compiler=("${CXX-$1}" "${@:2}")
needs "$releases/complete"

# usage: compile NCCL_INCLUDE CUDA [ARGUMENT...]
compile() {
  "${compiler[@]}" -std=c++17 -fsyntax-only -I"$here/../../include" -isystem "$1" \
    -isystem "$releases/cuda-$2/include" "${@:3}" "$here/everything.cpp"
}
nccl() { echo "$releases/nccl-$1/include"; }

for pair in 2.7.8:11.7 2.9.9:11.8 2.11.4:11.7 2.14.3:11.8 2.18.3:12.9 2.22.3:12.9 2.26.5:11.7 \
  2.26.5:11.8 2.32.7:12.9 2.32.7:13.0 2.7.8:13.0; do
  IFS=.: read -r _ minor _ cuda _ <<<"$pair"
  succeeds compile "$(nccl "${pair%:*}")" "${pair#*:}" -DEXPECTED_MINOR="$minor" -DEXPECTED_CUDA="$cuda"
done
succeeds compile "$here/nccl1" 11.8

# These errors come from the public headers, so the runtime need not be read.
compiler+=(-DNCCL_CPP_SEPARATE_COMPILATION)
fails compile "$here/nccl1" 12.9 -DNEEDS_SEND_RECV -DNEEDS_UNSIGNED_TYPES -DNEEDS_GRAPHS
has "nccl_cpp: this operation needs NCCL 2.7" "nccl_cpp: uint8 and uint32 need NCCL 2.0" \
  "Graph needs NCCL 2.9 and CUDA 11.7"
fails compile "$(nccl 2.9.9)" 12.9 -DNEEDS_AVG -DNEEDS_BFLOAT16 -DNEEDS_RECOVERY -DNEEDS_SERVICES
has "nccl_cpp: avg needs NCCL 2.10" "nccl_cpp: bfloat16 needs NCCL 2.10 and CUDA 11"
has "split needs NCCL 2.18" "shrink needs NCCL 2.27" "revoke needs NCCL 2.28.7" "grow needs NCCL 2.29"
has "pre_mul_sum needs NCCL 2.11" "Registration needs NCCL 2.19" "estimate needs NCCL 2.22" "scalable needs NCCL 2.23" \
  "Window needs NCCL 2.28" "one-sided calls need NCCL 2.29" "resume need NCCL 2.29.7" \
  "parameter needs NCCL 2.30.4" "CallConfig needs NCCL 2.32" "encryption needs NCCL 2.32"
fails compile "$(nccl 2.22.3)" 12.9 -DNEEDS_FP8
has "nccl_cpp: fp8 needs NCCL 2.24"

#!/usr/bin/env bash
# usage: doctor.sh DOCTOR gpu|no_gpu
set -euo pipefail
# shellcheck source=tests/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"
doctor=$1

if [[ $2 == no_gpu ]]; then
  export CUDA_VISIBLE_DEVICES='' NCCL_DEBUG=WARN NCCL_CPP_TOKEN=secret
  fails "$doctor"
  has "NCCL header 2." "CUDA runtime" "Driver" "PROBLEM there is no usable GPU" "remedy:" "Shared memory" \
    "Setting NCCL_DEBUG=WARN" "NCCL_CPP_TOKEN=(hidden)" "All-reduce not tried"
  if [[ $output != *"cannot load"* ]]; then has "NCCL library 2." "libnccl" "It has groups"; fi
  NCCL_CPP_LIBRARY=/no/such/libnccl.so fails "$doctor"
  has "cannot load /no/such/libnccl.so" "remedy: install NCCL" "Shared memory"
  exit
fi

output=$("$doctor" 2>&1) || true
if [[ $output == *"no usable GPU"* ]]; then skip "no GPU"; fi
echo "$output"
has "NCCL library 2." "Driver for CUDA" "GPU 0" "Peer access" "All-reduce right on"
NCCL_SOCKET_IFNAME=no_such_interface fails "$doctor"
has "PROBLEM" "remedy: set NCCL_SOCKET_IFNAME"
remedy="rerun with NCCL_P2P_DISABLE=1"
[[ $output == *"GPU 1 "* ]] || remedy="check that the firewall lets loopback through"
NCCL_CPP_TIMEOUT=0.001 fails "$doctor"
has "timed out after 1 ms" "remedy: $remedy"
echo "doctor: all as expected"

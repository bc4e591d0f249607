#!/usr/bin/env bash
# usage: two_hosts.sh MEMBER
# Runs ranks in two network namespaces of its own, joined by a virtual cable.
set -euo pipefail
# shellcheck source=tests/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"

member=$1 hosts=("nccl_cpp_a$$" "nccl_cpp_b$$")
ip netns add "${hosts[0]}" 2>/dev/null || skip "needs iproute2, and the right to make network namespaces"
trap 'ip netns delete "${hosts[0]}"; ip netns delete "${hosts[1]}"' EXIT
ip netns add "${hosts[1]}"
ip -n "${hosts[0]}" link add cable type veth peer name cable netns "${hosts[1]}"
for i in 0 1; do
  ip -n "${hosts[i]}" address add "192.0.2.$((i + 1))/24" dev cable
  ip -n "${hosts[i]}" link set cable up
  ip -n "${hosts[i]}" link set lo up
done
export NCCL_CPP_TEST_SOLO=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 NCCL_CPP_TIMEOUT=20

# usage: rank RANK ARGUMENT...     Two ranks on each host.
rank() { RANK=$1 LOCAL_RANK=$(($1 % 2)) ip netns exec "${hosts[$1 / 2]}" timeout 60 "$member" "${@:2}"; }
job() {
  for r in 3 2 1 0; do rank "$r" "$@" & done
  wait
}

MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 succeeds job report
has "rank 0 of 4 on device 0" "rank 1 of 4 on device 1" "rank 2 of 4 on device 0" "rank 3 of 4 on device 1"
(($(grep -o 'id from.*' <<<"$output" | sort -u | wc -l) == 1)) || fail "the ids differ"

fails rank 2 report
has "set NCCL_CPP_ROOT=host:port"
NCCL_CPP_ROOT=0x7f000101:7000 fails rank 2 report
has "is a loopback address"
NCCL_CPP_ROOT=192.0.2.2:7000 fails rank 0 report
has "cannot listen on 192.0.2.2:7000"

export NCCL_CPP_ROOT=192.0.2.1:7000
NCCL_CPP_TIMEOUT=2 rank 0 report >/dev/null &
sleep 1
succeeds ip netns exec "${hosts[0]}" ss -Hltn
[[ $(awk '{ print $4 }' <<<"$output") == "$NCCL_CPP_ROOT" ]] || fail "it listens elsewhere"
wait

# The second host carries on after the first has finished, with no rendezvous left.
succeeds job stagger 0.5
(($(grep -c 'ended well' <<<"$output") == 4)) || fail "a rank failed"

# The rendezvous moves to rank 1, which has the address too.
succeeds job trial 0 killed mid_run recover
has "rank 0 failed: its process ended" "lost rank 0" "rank 0 of 3" "rank 1 of 3" "rank 2 of 3"

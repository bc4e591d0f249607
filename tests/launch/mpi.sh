#!/usr/bin/env bash
# usage: mpi.sh openmpi|mpich MEMBER MPI_MEMBER
# Starts jobs with a real mpiexec: on NCCL if there is a GPU, and on Solo if not.
set -euo pipefail
# shellcheck source=tests/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"

flavour=$1 member=$2 mpi_member=$3
mpiexec=("mpiexec.$flavour")
if [[ $flavour == openmpi ]]; then
  mpiexec+=(--allow-run-as-root --oversubscribe --mca btl "self,vader" --mca oob_tcp_if_include lo)
fi
read -r gpus _ < <("$member" has_gpu)
if ((gpus == 0)); then export NCCL_CPP_TEST_SOLO=1; fi
export NCCL_CPP_TIMEOUT=60

# usage: job ARGUMENT...     Each of three ranks poses as a host, so that any NCCL lets them share a GPU.
job() {
  # shellcheck disable=SC2016
  timeout 100 "${mpiexec[@]}" -n 3 sh -c 'NCCL_HOSTID=host$$ exec "$@"' - "$@"
}

# All ranks must have one id, or the right sum.
check_ranks() {
  has "rank 0 of 3 on device 0" "rank 1 of 3" "rank 2 of 3 on device $((gpus == 0 ? 2 : 2 % gpus))"
  (($(grep -oE 'id from [0-9]+|sum right' <<<"$output" | sort -u | wc -l) == 1)) || fail "the ids differ"
  echo "$output"
}

# The first job's rank 1 is late, so the two rendezvous rounds overlap.
# shellcheck disable=SC2016
(succeeds job sh -c '[ "${OMPI_COMM_WORLD_RANK-$PMI_RANK}" != 1 ] || sleep 3; exec "$0" report' "$member" && check_ranks) &
first=$!
sleep 1
succeeds job "$member" report
check_ranks
wait "$first"

succeeds job "$mpi_member"
check_ranks
has "0 reversed is 2 on device 0" "2 reversed is 0 on device 0"
NCCL_CPP_TIMEOUT=1 fails job "$mpi_member" absent
has "from_mpi on rank" "timed out after 1000 ms in MPI_Iallgather"

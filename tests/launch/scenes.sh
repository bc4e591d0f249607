#!/usr/bin/env bash
# usage: scenes.sh MEMBER solo|sockets|p2p [SCENE...]
# Runs jobs of several processes in which something goes wrong, and checks how each rank ends.
# `solo` needs no GPU. Over `sockets` each process poses as a host of its own.
set -euo pipefail
# shellcheck source=tests/support/expect.sh
source "$(dirname "$0")/../support/expect.sh"

member=$1 transport=$2
shift 2
if [[ $transport == solo ]]; then export NCCL_CPP_TEST_SOLO=1; fi
read -r gpus release < <("$member" has_gpu)
if ((gpus == 0)); then skip "no GPU"; fi
if [[ $transport == p2p ]] && ((gpus < 4)) && ! printf '2.30.3\n%s\n' "$release" | sort -CV; then
  skip "sharing a GPU on one host needs NCCL 2.30.3"
fi
# Only ranks that are threads need more than these defaults, and more slows each start.
export CUDA_MODULE_LOADING=LAZY CUDA_DEVICE_MAX_CONNECTIONS=8
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
diverge=$(dirname "$0")/../../tools/nccl_cpp_diverge.py

# usage: job RANKS VICTIM ARGUMENT...
# Leaves in $output what the ranks printed, and how those but VICTIM ended. Then it kills VICTIM.
job() {
  local ranks=$1 victim=$2 start=$SECONDS rank status pids=() log=$folder/$BASHPID
  shift 2
  for ((rank = 0; rank < ranks; rank++)); do
    if [[ $rank == "$victim" && ${3-} == never_started ]]; then continue; fi
    (
      if [[ $transport == sockets ]]; then export NCCL_HOSTID=host$rank; fi
      export RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=$ranks LOCAL_WORLD_SIZE=$ranks NCCL_CPP_TOKEN=$log
      if [[ -n ${hosts-} ]]; then export NCCL_HOSTID=${hosts:rank:1}; fi
      if [[ -n ${open_files-} && $rank == 0 ]]; then ulimit -n "$open_files"; fi
      # shellcheck disable=SC2030
      if [[ $rank == "${checks_alone-}" ]]; then export NCCL_CPP_CHECK=1; fi
      if [[ $rank == "$victim" ]]; then exec "$member" "$@"; fi
      exec timeout -s KILL "${limit-90}" "$member" "$@"
    ) >"$log.$rank" 2>&1 &
    pids[rank]=$!
  done
  output=
  for rank in "${!pids[@]}"; do
    if [[ $rank == "$victim" ]]; then continue; fi
    status=0
    wait "${pids[rank]}" || status=$?
    output+=$(sed "s/^/$rank: /" "$log.$rank" && echo "$rank: status $status")$'\n'
  done 2>/dev/null
  if [[ $victim != - && -n ${pids[victim]-} ]]; then
    { kill -KILL "${pids[victim]}" && wait "${pids[victim]}"; } 2>/dev/null || true
  fi
  printf '== %s (%d s)\n%s' "$*" $((SECONDS - start)) "$output"
  if [[ $output == *"WRONG SUM"* ]]; then fail "a wrong sum was reported as done"; fi
}

# usage: lost VICTIM TEXT...     Over sockets, NCCL may notice first.
lost() {
  if [[ $transport == sockets && $output == *"rank $1 (pid"*") has exited"* ]]; then return; fi
  has "${@:2}"
}

# usage: trial VICTIM FATE STAGE
trial() {
  local victim=$1 fate=$2 stage=$3 rank
  if [[ $stage == before_init ]]; then export NCCL_CPP_TIMEOUT=8; fi
  job 3 "$victim" trial "$@"
  for rank in 0 1 2; do
    if ((rank == victim)); then continue; fi
    has "$rank: status 0"
    [[ $stage == at_teardown ]] || has "$rank: failed after"
  done
  case $stage/$fate/$victim in
    before_init/*/0) has "rank 0 does not listen" ;;
    before_init/*) has "rank $victim of 3 did not come" ;;
    at_teardown/leaves/*) [[ $output == *"1: closed after"* ]] || fail "rank 1 waited for its deadline" ;;
    at_teardown/*) ;;
    */killed/*) lost "$victim" "rank $victim failed: its process ended; rank $victim is pid" ;;
    */stopped/0) has "timed out after 1000 ms" "the rendezvous does not answer; it is in pid" ;;
    */leaves/*) lost "$victim" "rank $victim (pid" "has exited without making all_reduce #4" ;;
    */stalled/*) has "failed: timed out after 1000 ms" "rank $victim (pid" "on $HOSTNAME) never made all_reduce #4" ;;
    *) has "failed: timed out after 1000 ms" "rank $victim (pid" "does not answer" ;;
  esac
}

# usage: recover VICTIM FATE
recover() {
  job 4 "$1" trial "$1" "$2" mid_run recover
  has "lost rank $1" "rank 0 of 3" "rank 1 of 3" "rank 2 of 3"
}

outlive_root() {
  job 3 - outlive_root
  has "0: status 0" "1: status 0" "rank 1 failed: the communicator was aborted"
}

# usage: stagger SECONDS [abrupt]
stagger() {
  job 8 - stagger "$@"
  has {0..7}": ended well"
}

# usage: watchdog synchronise|free
watchdog() {
  job 2 - block_outside "$1" watchdog
  has "0: nccl_cpp: all_reduce on rank 0 of 2" "member.cpp" "timed out after 1000 ms" "0: status 1" \
    "0: the last line of the log"
  if [[ $output == *successful* ]]; then fail "the program went on"; fi
}

blocked_free() {
  job 2 - block_outside free
  has "0: freed" "0: status 0"
  [[ $transport == solo ]] || has "has failed"
}

# usage: user_graph free|close
user_graph() {
  limit=30 job 2 - user_graph "$1"
  has "0: launched" "0: left the scope in time" "0: status 0"
}

static() {
  job 2 - static
  has "0: status 0" "1: status 0"
  [[ $transport == solo ]] || has "1: got 7"
  if [[ $output == *nccl_cpp:* ]]; then fail "it complained"; fi
  job 2 - static stuck
  has "0: status 0" "1: status 0" "exit on rank 0 of 2" "its work is still running"
}

forked() {
  job 2 - fork
  has "the process that forked this one" "0: the child exited" "0: rank 0 of 2" "0: status 0" "1: status 0"
}

mismatch() {
  # shellcheck disable=SC2031
  export NCCL_CPP_CHECK=1 NCCL_CPP_DUMP_DIR=$folder/mismatch
  local rows=("ranks 0-2: 1024 x float, sum (train.cpp:88)" "rank 3: 1000 x float, sum (train.cpp:91)")
  job 4 - diverge
  has {0..2}" of 4 (train.cpp:88): all_reduce #17: ranks disagree on the count" "3 of 4 (train.cpp:91): all_reduce #17" "${rows[@]}"
  fails "$diverge" "$NCCL_CPP_DUMP_DIR"
  echo "$output"
  has "collective #17: ranks disagree on the count ranks 0-2: all_reduce of 1024 x float"
}

# usage: straggler 0|1      Unchecked or checked. The rank that is busy elsewhere leaves a file too.
straggler() {
  export NCCL_CPP_CHECK=$1 NCCL_CPP_DUMP_DIR=$folder/straggler$1
  job 3 - diverge stalls
  has "timed out after 1000 ms" "the latest calls of rank 0:" "all_reduce #17 of 1024 x float, sum (train.cpp:88)"
  if (($1)); then has "all_reduce #17: rank 2 never arrived"; fi
  fails "$diverge" "$NCCL_CPP_DUMP_DIR"
  echo "$output"
  has "collective #17: rank 2 never made this call"
}

# usage: exits VICTIM early|done
exits() {
  job 3 - exits "$@"
  if [[ $2 == "done" ]]; then has "1: nobody failed" "$((2 - $1)): nobody failed" && return; fi
  has "1: failed in time" "$((2 - $1)): failed in time"
  has "rank $1 (pid" "has exited without making all_reduce #2"
}

# usage: broken_connection VICTIM killed|leaves|left
broken_connection() {
  job 3 "$1" broken_connection "$@"
  local all=$output rank
  for rank in 1 $((2 - $1)); do
    output=$(grep "^$rank: " <<<"$all")
    has "rank $1 (pid" "has exited"
    if [[ $2 == left ]]; then has "Timeout with" "without making all_reduce #2"; else has "Error with code 2"; fi
  done
}

# usage: late_close RANK
late_close() {
  job 2 - late_close "$1"
  has {0,1}": closed in time" {0,1}": status 0"
}

illegal_address() {
  job 3 - illegal_address
  has {0,2}": lost rank 1 in time" "0: rank 0 of 2" "2: rank 1 of 2" "its GPU is unusable" "1: status 1"
}

nodes() {
  hosts=abaa job 4 - local
  has "0: local rank 0 of 3" "1: local rank 0 of 1" "2: local rank 1 of 3" "3: local rank 2 of 3"
  [[ $transport == solo ]] || has "0: node rank 0 of 3" "1: node rank 0 of 1" "3: node rank 2 of 3"
}

same_gpu() {
  CUDA_VISIBLE_DEVICES=0 NCCL_MULTI_RANK_GPU_ENABLE=0 job 2 - report
  has {0,1}": status 1" "two ranks share the GPU" "has device 0"
}

# usage: few_files RANKS LIMIT
few_files() {
  NCCL_CPP_TIMEOUT=4 open_files=$2 job "$1" - report
  has "0: from_launcher on rank 0" "the limit of $2 open files in pid" "raise it with ulimit -n"
  if grep '^0: .*timed out' <<<"$output"; then fail "rank 0 waited"; fi
}

half_checked() {
  checks_alone=0 job 2 - report
  has "0: status 1" "ranks disagree on checked mode: it is on for rank 0 and off for rank 1"
  # A solo rank needs no other, and may be done before it hears.
  [[ $transport == solo ]] || has "1: status 1"
}

checked_without_root() {
  NCCL_CPP_CHECK=1 outlive_root
  has "calls are no longer compared"
}

cycles() {
  limit=280 job 2 - cycles 200
  has {0,1}": added: 0 threads, 0 descriptors, 0 MiB on the GPU"
  # The allocator's caches take some tens of KiB. NCCL's own heap is not ours to judge.
  if [[ $transport == solo ]] && grep -E ' [0-9]{3,} KiB' <<<"$output"; then fail "the heap grew"; fi
}

scenes=("$@")
if (($# == 0)); then
  scenes=(mismatch "straggler "{0,1} half_checked
    "watchdog "{synchronise,free} blocked_free static forked "recover 0 killed" "recover 2 killed" "recover 3 stopped"
    "trial "{0,2}" never_started before_init" "trial "{0,2}" "{stalled,leaves}" mid_run"
    "trial "{0,2}" "{killed,stopped}" "{before_init,before_first_call,mid_run,at_teardown} "trial 2 leaves at_teardown"
    "exits "{0,2}" "{early,done} "late_close "{0,1} illegal_address)
  if [[ $transport != sockets ]]; then scenes+=(nodes); fi
  if [[ $transport == p2p ]]; then scenes+=("user_graph "{free,close} same_gpu); fi
  # These are about the rendezvous alone.
  if [[ $transport == solo ]]; then
    scenes+=("broken_connection "{0,2}" "{killed,leaves,left} outlive_root checked_without_root
      "stagger "{0.002,0.005,0.01} "stagger 0.1 abrupt" "few_files 12 "{11,14})
  fi
fi
failures=0
running=0
reap() {
  wait -n || failures=$((failures + 1))
  running=$((running - 1))
}
for scene in "${scenes[@]}"; do
  if ((running == ${NCCL_CPP_TEST_JOBS-3})); then reap; fi
  read -ra words <<<"$scene"
  (
    status=0
    text=$("${words[@]}") || status=$?
    # Only the headings of a scene that passes, so that a failure stands out.
    if ((status == 0)); then grep '^== ' <<<"$text"; else printf 'FAILED: %s\n%s\n' "$scene" "$text"; fi
    exit "$status"
  ) &
  running=$((running + 1))
done
while ((running > 0)); do reap; done
echo "NCCL $release, $transport: ${#scenes[@]} scenes, $failures failed"
((failures == 0))

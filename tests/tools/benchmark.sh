#!/usr/bin/env bash
# The benchmark's report on a stand-in for the program, and the charts in the docs.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/support/expect.sh
source "$root/tests/support/expect.sh"
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

cat >program <<'END'
#!/bin/sh
echo '{"gpu": "<G>", "gpus": 1, "nccl": "2.32.7"}'
echo 'NCCL INFO a line of its log'
echo '{"work": "w", "method": "fused", "bytes": 8000, "ns": 2000}'
[ "$1" != 8 ]
END
chmod +x program
report=("$root/benchmarks/report.py" ./program --no-torch --json out.json)

succeeds "${report[@]}" --ranks 2 4
has "[1/2] 2 ranks that share GPUs" "w fused 8000 2.00 - 4.00 4.00" "w fused 8000 2.00 - 4.00 6.00"
succeeds "$root/benchmarks/chart.py" out.json
has "&lt;G&gt;" "2 µs"

sed 's/"fused"/"LowLatency"/' program >second
chmod +x second
succeeds "${report[@]}" --ranks 2 --low-latency-program ./second
has "w fused 8000" "w LowLatency 8000"
succeeds "${report[@]}" --ranks 2 --low-latency-program ./second --only low-latency
succeeds grep '"method"' out.json
[[ $output == *LowLatency* && $output != *fused* ]] || fail "--only ran another part"

fails "${report[@]}" --ranks 4 8
has "./program 8 ended with status 1" "wrote out.json"
fails "$root/benchmarks/chart.py" out.json
has "no results for two ranks"
fails "$root/benchmarks/chart.py" --latency out.json
has "no results of LowLatency"
fails "${report[@]}" --ranks 1
has "--ranks must be from 2 to 16"
fails "${report[@]}" --json nowhere/out.json
has "cannot write nowhere/out.json"

"$root/benchmarks/chart.py" "$root/docs/benchmark.json" | cmp - "$root/docs/benchmark.svg"
"$root/benchmarks/chart.py" --latency "$root/docs/low_latency.json" | cmp - "$root/docs/low_latency.svg"

#!/usr/bin/env bash
# usage: coverage.sh RELEASES
# Fails on a function or config field of the newest nccl.h that the backend does not use, unless
# unwrapped.txt gives a reason; and on a line there that excuses nothing.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=tests/support/expect.sh
source "$here/../support/expect.sh"
needs "$1/complete"
header=$(printf '%s\n' "$1"/nccl-*/include/nccl.h | sort -V | tail -n 1)

# Prints "api.FUNCTION" and "STRUCT.FIELD" for each that a header declares.
offered() {
  sed -zE 's@/\*([^*]|\*+[^*/])*\*+/@@g; s@//[^\n]*@@g' "$1" | awk '
    /^typedef struct nccl[A-Za-z]*Config_v/ { inside = 1; next }
    inside && /^}/ { gsub(/[} ;]/, ""); for (i = 0; i < n; i++) print $0 "." field[i]; inside = n = 0 }
    inside && match($0, /[A-Za-z0-9_]+;/) { field[n++] = substr($0, RSTART, RLENGTH - 1) }
    !/^ *#/ && match($0, /[ *]nccl[A-Za-z0-9]+ *\(/) { name = substr($0, RSTART + 1, RLENGTH - 2); sub(/ +$/, "", name); print "api." name }'
}

backend=$here/../../include/nccl_cpp/detail/backend
# A config's fields are those that are set between its initialiser and the end of that function.
used=$(
  grep -ohE 'api\.nccl\w+' "$backend"/nccl2_*.hpp "$backend"/{nccl_common,nccl_launch}.hpp
  grep -ohE 'ncclGet(LastError|ErrorString)\(' "$backend/errors.hpp" | sed 's/^/api./; s/(//'
  cat "$backend"/nccl*.hpp | awk '
    / config = NCCL_.*_INITIALIZER/ { type = $1 == "NcclConfig" ? "ncclConfig_t" : $1 }
    /return config;|&config\)/ { type = "" }
    type && match($0, /config\.[A-Za-z0-9]+/) { print type substr($0, RSTART + 6, RLENGTH - 6) }'
)
excuses=$(sed -E '/^#|^$/d; s/ .*//' "$here/unwrapped.txt")
unused() { offered "$1" | grep -vxFf <(echo "$used") || true; }
unexcused() { unused "$1" | grep -vxEf <(echo "$excuses") || true; }

output=$(unexcused "$header")
[[ -z $output ]] || fail "these are neither wrapped nor in unwrapped.txt"
output=$(unused "$header")
while read -r excuse; do grep -qxE "$excuse" <<<"$output" || fail "$excuse excuses nothing"; done <<<"$excuses"

output=$(offered "$header" | sed -n 's/^api\.//p' | grep -vE 'ParamGet[IU][0-9]+' |
  grep -vxFf <(grep -oE 'nccl[A-Z]\w+' "$here/../../docs/c_api.md") || true)
[[ -z $output ]] || fail "these are not in docs/c_api.md"

# The test itself must notice what a later release adds.
output=$(unexcused <(sed 's/^ *int blocking;/&\n  int novelty;/; $a ncclResult_t  ncclNovelty(int);' "$header"))
has ncclConfig_t.novelty api.ncclNovelty
echo "$header: $(offered "$header" | wc -l) names"

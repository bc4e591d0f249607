#!/usr/bin/env bash
# usage: declared.sh PROGRAM
# Each type of a public header must come with fwd.hpp, and be in user.hpp, which PROGRAM is built on.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=tests/support/expect.sh
source "$here/../support/expect.sh"
include=$here/../../include

types() { grep -rhoP '^(class|struct|enum class) (__attribute__\S+ )?\K\w+' "$@" | sort -u; }

public=$(types --exclude-dir detail --exclude={fwd,declarations}.hpp "$include")
output=$(comm -3 <(echo "$public") <(types "$include"/nccl_cpp/{fwd,declarations}.hpp))
[[ -z $output ]] || fail "fwd.hpp and the public headers differ in"
output=$(comm -23 <(echo "$public") <(grep -oP 'nc::\K\w+' "$here/user.hpp" | sort -u))
[[ -z $output ]] || fail "user.hpp lacks"
succeeds "$1"
echo "$(wc -l <<<"$public") types"

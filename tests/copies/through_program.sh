#!/usr/bin/env bash
# usage: through_program.sh [COMPILER_ARGUMENT...]     with the folders of nccl_cpp, NCCL and CUDA
# It needs clang++, because the unique symbols of g++ would be shared without the program's help.
set -euo pipefail
# shellcheck source=tests/copies/common.sh
source "$(dirname "$0")/common.sh"
command -v clang++ >/dev/null || skip "no clang++"
compile=(clang++ "$@" -std=c++17 -pthread -fvisibility=hidden "$here/through_program.cpp" -ldl)

succeeds "${compile[@]}" -DPLUGIN -fPIC -shared -o "$scratch/first.so"
cp "$scratch"/{first,second}.so
succeeds "${compile[@]}" -Wl,--dynamic-list="$here/../../cmake/process_state.list" -o "$scratch/program"
passes "plugins share through a program that only uses a communicator" "$scratch"/{program,first.so,second.so}
finish

#!/usr/bin/env bash
# usage: plugins.sh COMPILER_ARGUMENT...     with the folders of nccl_cpp, NCCL and CUDA
# Plugins that each have a copy of nccl_cpp, with different ABIs, and plugins that are unloaded.
set -euo pipefail
# shellcheck source=tests/copies/common.sh
source "$(dirname "$0")/common.sh"
s=$scratch
flags=("$@" -std=c++17 -O0 -pthread -fPIC -fvisibility=hidden)
for compiler in g++ clang++; do command -v $compiler >/dev/null || skip "no $compiler"; done

# Only g++ makes unique symbols, which plugins share even in the local scope. A library that has
# them is never unloaded, which would hide a crash, so clang++ builds the rest.
succeeds g++ "${flags[@]}" -D_GLIBCXX_USE_CXX11_ABI=0 -shared "$here/worker.cpp" -ldl -o "$s/old_string.so"
succeeds g++ "${flags[@]}" -D_GLIBCXX_DEBUG -shared "$here/worker.cpp" -ldl -o "$s/debug.so"
succeeds clang++ "${flags[@]}" -c "$here/worker.cpp" -o "$s/worker.o"
succeeds clang++ -shared -pthread "$s/worker.o" -ldl -o "$s/usual.so"
succeeds clang++ "${flags[@]}" -shared "$here/borrower.cpp" -ldl -o "$s/borrower.so"
succeeds clang++ "${flags[@]}" "$here/loader.cpp" -ldl -o "$s/loader"
succeeds clang++ "${flags[@]}" "$here/lender.cpp" "$s/worker.o" -ldl \
  -Wl,--dynamic-list="$here/../../cmake/process_state.list" -o "$s/lender"

for plugin in usual old_string debug; do
  passes "$plugin alone" "$s/loader" local "$s/$plugin.so"
done
# Unique symbols are shared even in the local scope, and all others in the global one.
for scope in local global; do
  for order in "usual old_string debug" "old_string debug usual" "debug usual old_string"; do
    read -r first second third <<<"$order"
    passes "$order, $scope" "$s/loader" $scope "$s/$first.so" "$s/$second.so" "$s/$third.so"
  done
done

passes "a plugin is closed after its work, twice" "$s/loader" unload "$s/usual.so" "$s/usual.so"
passes "a plugin is closed before the communicator it used" "$s/lender" "$s/borrower.so"
finish

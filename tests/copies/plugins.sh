#!/usr/bin/env bash
# usage: plugins.sh COMPILER [COMPILER_ARGUMENT...]     with the folders of nccl_cpp, NCCL and CUDA
# Plugins that each have a copy of nccl_cpp, with different ABIs, and plugins that are unloaded.
set -euo pipefail
# shellcheck source=tests/copies/common.sh
source "$(dirname "$0")/common.sh"
s=$scratch
compile=("$@" -std=c++17 -O0 -pthread -fPIC -fvisibility=hidden)

# g++ never unloads a library with unique symbols, which would hide a crash. clang++ makes none.
unloadable=()
if "$1" -fno-gnu-unique -E -x c++ /dev/null &>/dev/null; then unloadable=(-fno-gnu-unique); fi

succeeds "${compile[@]}" "${unloadable[@]}" -c "$here/worker.cpp" -o "$s/worker.o"
succeeds "$1" -shared -pthread "$s/worker.o" -ldl -o "$s/usual.so"
succeeds "${compile[@]}" -D_GLIBCXX_USE_CXX11_ABI=0 -shared "$here/worker.cpp" -ldl -o "$s/old_string.so"
succeeds "${compile[@]}" -D_GLIBCXX_DEBUG -shared "$here/worker.cpp" -ldl -o "$s/debug.so"
succeeds "${compile[@]}" "${unloadable[@]}" -shared "$here/borrower.cpp" -ldl -o "$s/borrower.so"
succeeds "${compile[@]}" "$here/loader.cpp" -ldl -o "$s/loader"
succeeds "${compile[@]}" "$here/lender.cpp" "$s/worker.o" -ldl \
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

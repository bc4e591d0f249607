#!/usr/bin/env bash
# usage: mixed_modes.sh IMPLEMENTATION COMPILER [COMPILER_ARGUMENT...]
# Header-only and separately compiled files in one program. IMPLEMENTATION is an object or archive
# of <nccl_cpp/implementation.hpp>, built on the headers that the compiler's arguments lead to.
set -euo pipefail
# shellcheck source=tests/copies/common.sh
source "$(dirname "$0")/common.sh"
implementation=$1
s=$scratch
compile=("${@:2}" -std=c++17 -O0 -pthread)
link=("$2" -pthread "$s/main.o" -o "$s/main")

succeeds "${compile[@]}" -c "$here/mode.cpp" -o "$s/header_only.o"
succeeds "${compile[@]}" -DNCCL_CPP_SEPARATE_COMPILATION -c "$here/mode.cpp" -o "$s/separate.o"
succeeds "${compile[@]}" -c "$here/mixed_modes.cpp" -o "$s/main.o"

succeeds "${link[@]}" "$s/header_only.o" "$s/separate.o" "$implementation" -ldl
passes "the header-only file first" "$s/main"
succeeds "${link[@]}" "$s/separate.o" "$s/header_only.o" "$implementation" -ldl
passes "the separate file first" "$s/main"
# The linker takes from an archive only what is still missing, so only this order is sure to use it.
succeeds "${link[@]}" "$s/separate.o" "$implementation" "$s/header_only.o" -ldl
passes "the implementation before the header-only file" "$s/main"

# Here the separate file plays both parts, and nothing but the implementation can be missing.
link+=("-Wl,--defsym=header_only=separate" "$s/separate.o")
succeeds "${link[@]}" "$implementation" -ldl
passes "the separate file alone" "$s/main"
fails "${link[@]}" -ldl
has undefined "nccl_cpp::"
echo "passed: it does not link without the implementation"
finish

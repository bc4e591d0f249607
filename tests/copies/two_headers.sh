#!/usr/bin/env bash
# usage: two_headers.sh RELEASES COMPILER [COMPILER_ARGUMENT...]     with nccl_cpp's folder alone
# Two libraries in one program, of which the one that is linked first has an older nccl.h.
# CXX overrides the compiler.
set -euo pipefail
# shellcheck source=tests/copies/common.sh
source "$(dirname "$0")/common.sh"
needs "$1/complete"
releases=$(realpath "$1")
s=$scratch
newer=$releases/nccl-2.32.7 cuda=$releases/cuda-12.9
compile=("${CXX-$2}" "${@:3}" -std=c++17 -O0 -pthread -fPIC -isystem "$cuda/include")
libraries=("$newer/lib/libnccl.so.2" "$cuda/lib/libcudart.so.12" "-Wl,-rpath,$newer/lib:$cuda/lib"
  -ldl -pthread)
unset LD_LIBRARY_PATH

# With hidden visibility the libraries share only what nccl_cpp exports, and otherwise all of it.
for library in older:2.26.5 newer:2.32.7; do
  for visibility in default hidden; do
    file=$s/lib${library%:*}.$visibility
    succeeds "${compile[@]}" -isystem "$releases/nccl-${library#*:}/include" -fvisibility=$visibility \
      -DLIBRARY="${library%:*}" -c "$here/library.cpp" -o "$file.o"
    succeeds "${compile[0]}" -shared "$file.o" "${libraries[@]}" -o "$file.so"
    succeeds ar rcs "$file.a" "$file.o"
  done
done
succeeds "${compile[@]}" -isystem "$newer/include" -c "$here/two_headers.cpp" -o "$s/main.o"

for kind in {default,hidden}.{so,a}; do
  succeeds "${compile[0]}" "$s/main.o" "$s"/lib{older,newer}."$kind" "${libraries[@]}" -o "$s/main"
  passes "libolder.$kind before libnewer.$kind" "$s/main" 26 32
done
finish

#!/usr/bin/env bash
# usage: layers.sh COMPILER [ARGUMENT...]     with the folders of nccl_cpp, NCCL and CUDA
# The rules of docs/design.md that a compiler does not enforce, and that each variable is documented.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/support/expect.sh
source "$root/tests/support/expect.sh"
cd "$root/include/nccl_cpp"

# usage: none COMPLAINT GREP_ARGUMENT...
none() {
  local status=0
  output=$(grep -rnP "${@:2}" 2>&1) || status=$?
  ((status == 1)) || fail "$1"
}

code='^(?!\s*//).*'
none "a public header has internals" --exclude-dir detail "$code\bnamespace (\w+::)*detail\b" . ../nccl_cpp.hpp
# Only comments, directives, the macros of the library's namespace and declarations may be outside.
output=$(find detail -type f -exec awk '
  FNR == 1 { inside = 0 }
  continued || /^#/ { continued = /\\$/; next }
  /^namespace detail(::[a-z_]+)* \{$/ { inside = 1 }
  !inside && !/^( *\/\/.*|NCCL_CPP_DETAIL_(BEGIN|END)_NAMESPACE|(class|struct|enum class) [A-Za-z]+( : [a-z0-9_:]+)?;|)$/ { print FILENAME ":" FNR ":" $0 }
  /^\}  \/\/ namespace detail/ { inside = 0 }' {} +)
[[ -z $output ]] || fail "a header in detail/ has something public"
none "a thread is detached after its start" "$code((?<!lifecycle)\.detach\(\)|\bpthread_detach\()" .
none "a template only delays compiling" "template <(class|typename) = void>|\bLazy[A-Z]" .

none "base/ includes another layer" '#include "nccl_cpp/detail/(?!base/)' detail/base
# In header-only mode mpi.hpp brings its own definitions, as the entry headers do.
none "a layer below the runtime includes it" --exclude mpi.hpp \
  '#include "nccl_cpp/detail/(runtime|compose|bootstrap)/' detail/{call,backend,kernels,host}
none "the library depends on the simulator" --exclude-dir host '#include "nccl_cpp/detail/host/' detail
succeeds "$@" -std=c++17 -DNCCL_CPP_SEPARATE_COMPILATION -MM -x c++ - <<<'#include <nccl_cpp.hpp>'
has nccl_cpp/communicator.hpp
if output=$(grep -oE 'detail/(runtime|compose|bootstrap|host)/\S+' <<<"$output"); then
  fail "with separate compilation, <nccl_cpp.hpp> includes"
fi

none "NCCL or CUDA is called outside the seam" --exclude-dir backend --exclude launch.cuh \
  "$code\b(?!ncclUniqueId)(nccl|cuda|cu)[A-Z]\w+\(" .
none "a version is tested outside the features, base/ and the backends" --exclude-dir={base,backend} \
  --exclude={features,feature_macros,info,host_backend}.hpp \
  "$code(\bNCCL_(MAJOR|MINOR)|(?<!\.version = )NCCL_VERSION|CUDART_VERSION|_SINCE\(|Version\{|header_version|\.version\(\))" .

output=$(grep -rohE '"NCCL_(CPP|COMM)_\w+"' . | tr -d '"' |
  grep -vxFf <(grep -oE 'NCCL_\w+' "$root/docs/environment.md") || true)
[[ -z $output ]] || fail "these are not in docs/environment.md"
echo "$(find . -type f | wc -l) headers"

#!/usr/bin/env bash
# The rules of docs/design.md that a compiler does not enforce, and that each variable is documented.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/support/expect.sh
source "$root/tests/support/expect.sh"
cd "$root/include/nccl_cpp"

# usage: none COMPLAINT GREP_ARGUMENT...
none() { if output=$(grep -rnP "${@:2}"); then fail "$1"; fi; }

# shellcheck disable=SC2016
mapfile -t folders < <(sed -nE 's@^\| `([a-z]+)/` .*@\1@p' "$root/docs/design.md")
output=$(comm -3 <(printf '%s/\n' "${folders[@]}" | sort) <(printf '%s\n' */ | sort))
[[ -z $output ]] || fail "the design's folders are not those of the library"
allowed=
for folder in "${folders[@]}"; do
  allowed+=${allowed:+|}$folder
  none "$folder/ includes what is below it" "#include \"(?!nccl_cpp/($allowed)/)" "$folder"
done

code='^(?!\s*//).*'
none "NCCL or CUDA is called outside the seam" --exclude-dir backend --exclude launch.cuh \
  "$code\b(?!ncclUniqueId)(nccl|cuda|cu)[A-Z]\w+\(" .
none "a version is tested outside core/ and backend/" --exclude-dir backend --exclude-dir core \
  "$code(\bNCCL_(MAJOR|MINOR)|(?<!\.version = )NCCL_VERSION|CUDART_VERSION|_SINCE\(|Version\{|header_version|\.version\(\))" .

output=$(grep -rohE '"NCCL_(CPP|COMM)_\w+"' . | tr -d '"' |
  grep -vxFf <(grep -oE 'NCCL_\w+' "$root/docs/environment.md") || true)
[[ -z $output ]] || fail "these are not in docs/environment.md"
echo "${#folders[@]} folders"

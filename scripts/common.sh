# shellcheck shell=bash
# Set-up shared by the scripts. What is installed is used; what is missing goes into .deps.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
deps=$root/.deps
build=${NCCL_CPP_BUILD_DIR:-$root/build}
export PATH="$deps/tools/cmake/data/bin:$PATH"

die() {
  echo "$*" >&2
  exit 1
}

# usage: pip_into FOLDER PACKAGE...
pip_into() {
  echo "Installing ${*:2} into $1" >&2
  python3 -m pip --version >/dev/null 2>&1 || die "That needs pip: install python3-pip."
  PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-deps --upgrade --target "$@"
}

# The CUDA 12 packages, because they run on every driver since 525.
install_cuda() {
  pip_into "$deps/cuda-wheels" nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvcc-cu12==12.9.86 \
    nvidia-cuda-cccl-cu12==12.9.27
  mkdir -p "$deps/cuda"
  cp -rlf "$deps"/cuda-wheels/nvidia/cuda_{runtime/{include,lib},{nvcc,cccl}/include} "$deps/cuda"
}

install_nccl() { pip_into "$deps/nccl" nvidia-nccl-cu12==2.32.3; }

install_catch2() {
  pip_into "$deps/rattler" py-rattler==0.30.0
  echo "Installing Catch2 into $deps/catch2" >&2
  PYTHONPATH=$deps/rattler python3 "$root/scripts/conda_install.py" "$deps/catch2" catch2=3.4.0
}

# usage: configure [CMAKE_ARGUMENT...]
# Configures $build, installing each dependency that CMake reports missing.
configure() {
  command -v "${CXX:-c++}" >/dev/null || die "No C++ compiler: install g++, or set CXX."
  if ! printf '3.21\n%s\n' "$(cmake --version 2>/dev/null | awk 'NR == 1 { print $3 }')" | sort -CV; then
    pip_into "$deps/tools" cmake==3.31.6
    hash -r
  fi
  local log missing installed=
  until log=$(CMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH:+$CMAKE_PREFIX_PATH:}$deps/cuda:$deps/nccl/nvidia/nccl:$deps/catch2 \
    cmake -S "$root" -B "$build" "$@" 2>&1); do
    missing=$(sed -nE 's/.*Could not find (CUDA|NCCL|Catch2).*/\L\1/p' <<<"$log")
    [[ -n $missing && $installed != *"$missing"* ]] || die "$log"
    "install_$missing"
    installed+=$missing
  done
}

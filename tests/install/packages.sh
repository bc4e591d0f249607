#!/usr/bin/env bash
# usage: packages.sh RELEASES
# Installs the vcpkg port and the Conan recipe with the real tools, and builds on each.
set -euo pipefail
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
export NCCL_ROOT=$releases/nccl-2.22.3

version=$(sed -nE 's/^project\(nccl_cpp VERSION ([0-9.]+) .*/\1/p' "$source_folder/CMakeLists.txt")
succeeds grep "REVISION v${version//./_}_" "$source_folder/include/nccl_cpp/detail/base/abi.hpp"

export VCPKG_ROOT=$releases/vcpkg/share/vcpkg VCPKG_FORCE_SYSTEM_BINARIES=1 VCPKG_DISABLE_METRICS=1
succeeds "$releases/vcpkg-tool/bin/vcpkg" install nccl-cpp --binarysource=clear \
  --overlay-ports="$source_folder/packaging/vcpkg" --x-install-root="$scratch/installed" \
  --x-buildtrees-root="$scratch/trees" --x-packages-root="$scratch/packages" \
  --downloads-root="$scratch/downloads"
has "-> $version" "find_package(nccl_cpp CONFIG REQUIRED)"
succeeds configure -DCMAKE_TOOLCHAIN_FILE="$VCPKG_ROOT/scripts/buildsystems/vcpkg.cmake" \
  -DVCPKG_INSTALLED_DIR="$scratch/installed"
build_and_run 2.22.3

conan() { CONAN_HOME=$scratch/conan PYTHONPATH=$releases/conan python3 -m conans.conan "$@"; }
succeeds conan profile detect
succeeds conan create "$source_folder/packaging/conan" --no-remote
succeeds conan install --requires="nccl_cpp/$version" -g CMakeToolchain -g CMakeDeps --no-remote \
  --output-folder=generated
succeeds configure -DCMAKE_TOOLCHAIN_FILE="$scratch/generated/conan_toolchain.cmake"
build_and_run 2.22.3

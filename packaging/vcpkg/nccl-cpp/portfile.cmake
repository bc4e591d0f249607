# An overlay port: it installs the checkout that it is in.
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(build "${CURRENT_BUILDTREES_DIR}/${TARGET_TRIPLET}")
file(REMOVE_RECURSE "${build}")

vcpkg_execute_required_process(
  COMMAND "${CMAKE_COMMAND}" -S "${SOURCE_PATH}" -B "${build}" -DNCCL_CPP_BUILD_TESTS=OFF
          "-DCMAKE_INSTALL_PREFIX=${CURRENT_PACKAGES_DIR}" "-DCMAKE_INSTALL_BINDIR=tools/${PORT}"
  WORKING_DIRECTORY "${CURRENT_BUILDTREES_DIR}" LOGNAME configure)
vcpkg_execute_required_process(COMMAND "${CMAKE_COMMAND}" --install "${build}"
  WORKING_DIRECTORY "${CURRENT_BUILDTREES_DIR}" LOGNAME install)

file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")

# Everything is found relative to the installed files, so the prefix can be moved.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_DATADIR}/nccl_cpp")
configure_package_config_file(cmake/nccl_cppConfig.cmake.in nccl_cppConfig.cmake
  INSTALL_DESTINATION "${package_folder}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR
  NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(nccl_cppConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig"
           OUTPUT_VARIABLE prefix_from_pkgconfig)
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}"
           OUTPUT_VARIABLE include_from_prefix)
configure_file(cmake/nccl_cpp.pc.in nccl_cpp.pc @ONLY)

install(DIRECTORY include/ TYPE INCLUDE)
install(FILES cmake/nccl_cppFindCuda.cmake cmake/nccl_cppFindNccl.cmake cmake/nccl_cppHints.cmake
              cmake/nccl_cppSearch.cmake
              cmake/nccl_cppTargets.cmake cmake/process_state.list LICENSE
              "${PROJECT_BINARY_DIR}/nccl_cppConfig.cmake"
              "${PROJECT_BINARY_DIR}/nccl_cppConfigVersion.cmake"
        DESTINATION "${package_folder}")
install(FILES "${PROJECT_BINARY_DIR}/nccl_cpp.pc" DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig")
install(PROGRAMS tools/nccl_cpp_diverge.py TYPE BIN RENAME nccl_cpp_diverge)

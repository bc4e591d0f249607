# Other releases than the installed one. Tests of real ones skip until scripts/install_releases has run.

set(releases "${PROJECT_SOURCE_DIR}/.deps/releases")

target_sources(test_no_gpu PRIVATE versions/fallbacks.cpp)

# Our include folders, without any NCCL's.
add_library(nccl1_settings INTERFACE)
target_include_directories(nccl1_settings INTERFACE versions/nccl1)
target_include_directories(nccl1_settings SYSTEM INTERFACE "${_nccl_cpp_cuda_include_dir}")
target_link_libraries(nccl1_settings INTERFACE pthread ${CMAKE_DL_LIBS})

add_library(nccl1_double SHARED versions/nccl1/double.cpp)
target_link_libraries(nccl1_double PUBLIC nccl1_settings)
target_compile_options(nccl1_double PRIVATE -O3)
set_target_properties(nccl1_double PROPERTIES OUTPUT_NAME nccl SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY nccl1 CXX_VISIBILITY_PRESET default UNITY_BUILD OFF)

add_executable(test_nccl1 versions/nccl1/nccl1_test.cpp)
target_link_libraries(test_nccl1 PRIVATE nccl1_double nccl_cpp::detail_cudart Catch2::Catch2)
add_program_test(versions.nccl1 2 versions test_nccl1)
# It touches gigabytes, which is quicker in huge pages.
set_property(TEST versions.nccl1 APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.hugetlb=1)

add_executable(probe versions/probe.cpp)
target_link_libraries(probe PRIVATE chosen_mode nccl_cpp::dynamic)
target_compile_definitions(probe PRIVATE PROBE_BACKEND=Dynamic)

add_lint(everything_for_lint versions/everything.cpp)

add_program_test(versions.headers 0 "versions;exhaustive" "${CMAKE_CURRENT_LIST_DIR}/headers.sh" "${releases}"
                 "${CMAKE_CXX_COMPILER}" ${NCCL_CPP_WARNINGS} -Werror)
add_program_test(versions.coverage 0 versions "${CMAKE_CURRENT_LIST_DIR}/coverage.sh" "${releases}")
add_program_test(versions.loading 0 versions "${CMAKE_CURRENT_LIST_DIR}/loading.sh" "${releases}"
                 "$<TARGET_FILE:probe>" "$<TARGET_FILE:nccl1_double>" "${CMAKE_CXX_COMPILER}")

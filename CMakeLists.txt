cmake_minimum_required(VERSION 3.21)
project(nccl_cpp VERSION 0.1.0 DESCRIPTION "A header-only C++17 RAII wrapper over NVIDIA NCCL"
        LANGUAGES CXX)

option(NCCL_CPP_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(NCCL_CPP_BUILD_EXAMPLES "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

find_package(Threads REQUIRED)
include(cmake/nccl_cppDependencies.cmake)

add_library(nccl_cpp_host INTERFACE)
add_library(nccl_cpp::host ALIAS nccl_cpp_host)
target_compile_features(nccl_cpp_host INTERFACE cxx_std_17)
target_include_directories(nccl_cpp_host INTERFACE "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(nccl_cpp_host INTERFACE nccl_cpp::detail_headers Threads::Threads)
target_link_options(nccl_cpp_host INTERFACE
  "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:$<HOST_LINK:LINKER:--dynamic-list=${PROJECT_SOURCE_DIR}/cmake/process_state.list>>")

add_library(nccl_cpp INTERFACE)
add_library(nccl_cpp::nccl_cpp ALIAS nccl_cpp)
target_link_libraries(nccl_cpp INTERFACE nccl_cpp_host nccl_cpp::detail_nccl nccl_cpp::detail_cudart)

if(NCCL_CPP_BUILD_TESTS OR NCCL_CPP_BUILD_EXAMPLES)
  include(cmake/Development.cmake)
endif()
if(NCCL_CPP_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
if(NCCL_CPP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

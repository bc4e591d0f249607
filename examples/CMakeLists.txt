# This folder is also a project of its own, which uses the installed package.
cmake_minimum_required(VERSION 3.21)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(nccl_cpp_examples LANGUAGES CXX CUDA)
  find_package(nccl_cpp REQUIRED)
endif()

foreach(example all_reduce elastic one_thread thread_per_gpu)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE nccl_cpp::nccl_cpp)
endforeach()

add_executable(doctor doctor.cpp)
target_link_libraries(doctor PRIVATE nccl_cpp::dynamic)

find_package(Catch2 3.3 QUIET)
if(Catch2_FOUND)
  add_executable(host_test host_test.cpp)
  target_link_libraries(host_test PRIVATE nccl_cpp::host Catch2::Catch2WithMain)
endif()

set(cuda_examples adoption experts solver training window_kernel)
if(PROJECT_NAME STREQUAL "nccl_cpp_examples")
  foreach(example ${cuda_examples})
    add_executable(${example} ${example}.cu)
    target_link_libraries(${example} PRIVATE nccl_cpp::nccl_cpp)
  endforeach()
elseif(NCCL_CPP_NVCC)
  # nccl_cpp's own build does without CMake's CUDA language.
  foreach(example ${cuda_examples})
    add_executable(${example})
    target_link_libraries(${example} PRIVATE nccl_cpp::nccl_cpp)
    target_cuda_source(${example} ${example}.cu -std=c++17)
  endforeach()
  list(TRANSFORM cuda_examples APPEND .cu)
  add_cuda_lint(examples_for_lint ${cuda_examples})
  set_target_properties(examples_for_lint PROPERTIES UNITY_BUILD OFF)  # Each file has a main.
endif()

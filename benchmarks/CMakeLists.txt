# A build of type None is only there to be checked.
if(NOT CMAKE_BUILD_TYPE STREQUAL "None")
  set(optimised -O3)
endif()

add_executable(overhead overhead.cpp)
target_include_directories(overhead PRIVATE ../examples)
target_compile_options(overhead PRIVATE ${optimised})
target_link_libraries(overhead PRIVATE nccl_cpp::nccl_cpp)

add_executable(rendezvous rendezvous.cpp)
target_link_libraries(rendezvous PRIVATE nccl_cpp::host)

if(NCCL_CPP_NVCC)
  add_executable(built_operations)
  target_include_directories(built_operations PRIVATE ../examples)
  target_link_libraries(built_operations PRIVATE nccl_cpp::nccl_cpp)
  target_cuda_source(built_operations built_operations.cu -std=c++17 ${optimised})
  add_cuda_lint(benchmarks_for_lint built_operations.cu)
  target_include_directories(benchmarks_for_lint PRIVATE ../examples)
endif()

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
  foreach(benchmark built_operations fusion)
    add_executable(${benchmark})
    target_include_directories(${benchmark} PRIVATE ../examples)
    target_link_libraries(${benchmark} PRIVATE nccl_cpp::nccl_cpp)
    target_cuda_source(${benchmark} ${benchmark}.cu -std=c++17 ${optimised})
  endforeach()
  add_cuda_lint(benchmarks_for_lint built_operations.cu fusion.cu)
  target_include_directories(benchmarks_for_lint PRIVATE ../examples)
endif()

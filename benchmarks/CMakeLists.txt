# A build of type None is only there to be checked, and its programs' names say so.
if(CMAKE_BUILD_TYPE STREQUAL "None")
  set(CMAKE_EXECUTABLE_SUFFIX _unoptimised)
else()
  set(optimised -O3)
endif()

add_executable(overhead overhead.cpp)
target_include_directories(overhead PRIVATE ../examples)
target_compile_options(overhead PRIVATE ${optimised})
target_link_libraries(overhead PRIVATE chosen_mode nccl_cpp::nccl_cpp)

add_executable(rendezvous rendezvous.cpp)
target_link_libraries(rendezvous PRIVATE chosen_mode)

add_lint(compile_time_for_lint compile/call.cpp compile/call_plain.cpp compile/program_plain.cpp)
set_target_properties(compile_time_for_lint PROPERTIES UNITY_BUILD OFF)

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

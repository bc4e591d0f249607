foreach(example all_reduce elastic one_thread thread_per_gpu)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE nccl_cpp::nccl_cpp)
endforeach()

add_executable(doctor doctor.cpp)
target_link_libraries(doctor PRIVATE nccl_cpp::dynamic)

if(NCCL_CPP_NVCC)
  add_executable(window_kernel)
  target_link_libraries(window_kernel PRIVATE nccl_cpp::nccl_cpp)
  target_cuda_source(window_kernel window_kernel.cu -std=c++17)
  add_cuda_lint(examples_for_lint window_kernel.cu)
endif()

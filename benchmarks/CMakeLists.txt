add_executable(overhead overhead.cpp)
target_include_directories(overhead PRIVATE ../examples)
target_link_libraries(overhead PRIVATE nccl_cpp::nccl_cpp)

add_executable(rendezvous rendezvous.cpp)
target_link_libraries(rendezvous PRIVATE nccl_cpp::host)

if(NCCL_CPP_NVCC)
  add_executable(built_operations)
  target_include_directories(built_operations PRIVATE ../examples)
  target_link_libraries(built_operations PRIVATE nccl_cpp::nccl_cpp)
  target_cuda_source(built_operations built_operations.cu -std=c++17 -O3)
endif()

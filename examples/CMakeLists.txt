foreach(example all_reduce elastic one_thread thread_per_gpu)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE nccl_cpp::nccl_cpp)
endforeach()

add_executable(doctor doctor.cpp)
target_link_libraries(doctor PRIVATE nccl_cpp::dynamic)

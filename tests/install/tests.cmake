# nccl_cpp as other projects find and use it.

foreach(name layouts consumers packages)
  add_program_test(install.${name} 0 install "${CMAKE_CURRENT_LIST_DIR}/${name}.sh" "${releases}")
endforeach()

# The user's project, built here too for the warnings and for a run on the GPU.
add_library(consumer_sum STATIC install/consumer/sum.cpp)
target_link_libraries(consumer_sum PRIVATE nccl_cpp::nccl_cpp)
target_compile_options(consumer_sum PRIVATE -O0)
add_executable(consumer install/consumer/main.cpp)
target_link_libraries(consumer PRIVATE consumer_sum)
add_program_test(install.intermediate_library 0 install consumer)

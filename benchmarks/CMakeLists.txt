add_executable(overhead overhead.cpp)
target_include_directories(overhead PRIVATE ../examples)
target_link_libraries(overhead PRIVATE nccl_cpp::nccl_cpp)

add_executable(rendezvous rendezvous.cpp)
target_link_libraries(rendezvous PRIVATE nccl_cpp::host)

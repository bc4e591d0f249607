# LowLatency: its kernels on the CPU over the double, and the same tests on a GPU.

if(TARGET cuda_double)
  add_executable(test_low_latency double/use_double.cpp low_latency/emulator.cpp
                 low_latency/emulated.cpp low_latency/failures.cpp low_latency/programs.cpp
                 low_latency/results.cpp)
  target_link_libraries(test_low_latency PRIVATE harness cuda_double)
  foreach(ranks 2 3)
    add_program_test(double.low_latency_${ranks} ${ranks} double test_low_latency [low_latency])
  endforeach()
  foreach(ranks 5 8)
    add_program_test(double.low_latency_${ranks} ${ranks} double test_low_latency [low_latency_programs])
  endforeach()
else()
  add_skipped_test(double.low_latency double "the double needs CUDA 11.4 or later")
endif()

if(NOT NCCL_CPP_NVCC)
  return()
endif()
add_gpu_test(low_latency 2 "${shards}" ${test_nccl} [low_latency])
add_small_gpu_test(low_latency_p2p_part 2 "${processes}" 2 ${test_nccl} [low_latency_programs])
add_long_gpu_test(low_latency_p2p 2 "${processes}" 2 ${test_nccl} [low_latency])
add_small_gpu_test(low_latency_killed 2 "${processes}" 2 "${CMAKE_CURRENT_LIST_DIR}/killed.sh"
                   ${test_nccl} [low_latency_killed])
add_small_gpu_test(low_latency_machines 2 "${processes}" 2 ${test_nccl} [low_latency_machines])
add_long_gpu_test(low_latency_million 2 test_nccl [low_latency_million])
foreach(ranks 3 8)
  add_long_gpu_test(low_latency_${ranks} ${ranks} test_nccl [low_latency])
endforeach()
if(NCCL_CPP_COMPUTE_SANITIZER)
  # It may run a process's kernels one at a time, so each rank has a process.
  add_long_gpu_test(low_latency_sanitizer 2 "${CMAKE_CURRENT_LIST_DIR}/sanitizer.sh"
                    "${NCCL_CPP_COMPUTE_SANITIZER}" ${test_nccl})
  set(sanitizer gpu.low_latency_sanitizer)
else()
  add_skipped_test(gpu.low_latency_sanitizer gpu_long "no compute-sanitizer")
endif()
set_property(TEST gpu.low_latency_p2p_part gpu.low_latency_p2p gpu.low_latency_killed ${sanitizer}
             APPEND PROPERTY ENVIRONMENT NCCL_CPP_TEST_P2P=1)
# Each rank of each communicator would otherwise reserve a GPU's size in addresses for each peer.
set_property(TEST gpu.low_latency_3 gpu.low_latency_8 APPEND PROPERTY
             ENVIRONMENT NCCL_WIN_STRIDE=4294967296)

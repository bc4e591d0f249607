# The suite on real NCCL. Each of these skips where there is no GPU.

add_executable(test_nccl support/use_gpu.cpp nccl/checked.cpp nccl/graphs.cpp
               nccl/malloc_probe.cpp nccl/raw.cpp nccl/services.cpp nccl/shared_gpu.cpp)
target_link_libraries(test_nccl PRIVATE harness suite nccl_cpp::nccl_cpp)
target_compile_definitions(test_nccl PRIVATE NCCL_CPP_TEST_BACKEND=Linked)
target_link_options(test_nccl PRIVATE LINKER:-z,now)

add_executable(test_dynamic support/use_gpu.cpp)
target_link_libraries(test_dynamic PRIVATE harness suite nccl_cpp::dynamic)
target_compile_definitions(test_dynamic PRIVATE NCCL_CPP_TEST_BACKEND=Dynamic)
add_dependencies(test_nccl loaded_library)
add_dependencies(test_dynamic loaded_library)

if(NCCL_CPP_NVCC)
  target_cuda_source(test_nccl nccl/ranges.cu -std=c++20 --default-stream per-thread)
  target_cuda_source(test_nccl nccl/kernels.cu -std=c++17)
  # The same object, which two targets must not build at once.
  target_sources(test_dynamic PRIVATE kernels.o)
  add_dependencies(test_dynamic test_nccl)
  add_cuda_lint(cuda_for_lint nccl/kernels.cu nccl/ranges.cu)
  target_link_libraries(cuda_for_lint PRIVATE test_settings)
else()
  add_skipped_test(gpu.nvcc gpu "no nvcc 12.4 or later")
endif()

# Lets ranks share a GPU, and keeps NCCL on this machine.
set(one_machine NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0
    NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_MAX_CTAS=4 CUDA_DEVICE_MAX_CONNECTIONS=32
    CUDA_MODULE_LOADING=EAGER)

# More jobs at once than this would make each other miss their deadlines.
set(gpu_slots gpu_0 gpu_1 gpu_2)

function(add_gpu_test name ranks)
  add_program_test(gpu.${name} ${ranks} gpu ${ARGN})
  set_property(TEST gpu.${name} APPEND PROPERTY ENVIRONMENT ${one_machine})
  set_tests_properties(gpu.${name} PROPERTIES RESOURCE_LOCK "${gpu_slots}")
endfunction()

# For a test of one short job, which leaves the other slots to tests like it.
function(add_small_gpu_test name)
  add_gpu_test(${name} ${ARGN})
  list(POP_FRONT gpu_slots slot)
  set(gpu_slots ${gpu_slots} ${slot} PARENT_SCOPE)
  set_tests_properties(gpu.${name} PROPERTIES RESOURCE_LOCK ${slot})
endfunction()

# For a test that takes long, or has more than two thread ranks, which can hang on one GPU.
function(add_long_gpu_test name)
  add_gpu_test(${name} ${ARGN})
  set_tests_properties(gpu.${name} PROPERTIES LABELS gpu_long)
endfunction()

set(processes "${CMAKE_CURRENT_SOURCE_DIR}/support/processes.sh")
set(shards "${CMAKE_CURRENT_SOURCE_DIR}/support/shards.sh")
set(test_nccl "$<TARGET_FILE:test_nccl>")
set(test_dynamic "$<TARGET_FILE:test_dynamic>")

add_gpu_test(suite 2 "${CMAKE_CURRENT_LIST_DIR}/every_test.sh" ${test_nccl} "~[registered]")
# Only threads get windows, since the processes pose as separate machines.
add_gpu_test(windows 2 "${shards}" ${test_nccl} "-#" "[#memory],[#services]")
# Only processes can connect two ranks while a third is waiting.
add_gpu_test(3_processes 3 "${shards}" "${processes}" 3 ${test_nccl}
             "[uneven]~[registered],[kernels]~[registered],[fused]~[registered],[scan]~[registered],[values],[buckets],[graph],[warm_up]")

# Only between the processes of one machine does NCCL crash on a breach of its rules on registration.
add_gpu_test(registered_p2p 2 "${shards}" "${processes}" 2 ${test_nccl} [registered])
add_long_gpu_test(registered_p2p_3 3 "${shards}" "${processes}" 3 ${test_nccl} [registered])
set_property(TEST gpu.registered_p2p gpu.registered_p2p_3 APPEND PROPERTY ENVIRONMENT NCCL_CPP_TEST_P2P=1)

# The other modes get a part of the suite by default, and all of it in the long tests.
set(part "-#" "[#operations],[#children],[#values]")
add_small_gpu_test(dynamic_part 2 "${processes}" 2 ${test_dynamic} ${part})
add_small_gpu_test(checked_part 2 "${processes}" 2 ${test_nccl} ${part})
add_small_gpu_test(non_blocking_part 2 "${processes}" 2 ${test_nccl} ${part})
add_small_gpu_test(pool_memory 2 test_nccl [pool_memory])
foreach(ranks 2 3 8)
  add_long_gpu_test(${ranks}_threads ${ranks} "${shards}" ${test_nccl})
endforeach()
add_long_gpu_test(dynamic_threads 2 "${shards}" ${test_dynamic})
add_long_gpu_test(dynamic_processes 2 "${shards}" "${processes}" 2 ${test_dynamic})
add_long_gpu_test(checked_threads 3 "${shards}" ${test_nccl})
add_long_gpu_test(checked_processes 2 "${shards}" "${processes}" 2 ${test_nccl})
# Without the tests whose raw calls expect a blocking communicator.
add_long_gpu_test(non_blocking 2 "${shards}" ${test_nccl} "-#" "~[#raw]")
set_property(TEST gpu.checked_part gpu.checked_threads gpu.checked_processes APPEND PROPERTY
             ENVIRONMENT NCCL_CPP_CHECK=1)
set_property(TEST gpu.non_blocking_part gpu.non_blocking APPEND PROPERTY ENVIRONMENT NCCL_COMM_BLOCKING=0)
add_long_gpu_test(both_ways 3 "${shards}" ${test_nccl} [both_ways])
set_property(TEST gpu.both_ways APPEND PROPERTY ENVIRONMENT NCCL_CPP_TEST_ONE_THREAD=1)
add_long_gpu_test(large 2 test_nccl [large])

if(TARGET window_kernel)
  add_small_gpu_test(window_kernel 0 window_kernel)
endif()
if(TARGET mesh)
  add_long_gpu_test(mesh_4 0 mesh)
endif()
get_filename_component(toolkit_programs "${NCCL_CPP_NVCC}" DIRECTORY)
find_program(NCCL_CPP_COMPUTE_SANITIZER compute-sanitizer HINTS "${toolkit_programs}")
if(NCCL_CPP_NVCC AND NCCL_CPP_COMPUTE_SANITIZER)
  add_long_gpu_test(sanitizer 2 "${CMAKE_CURRENT_LIST_DIR}/sanitizer.sh" "${NCCL_CPP_COMPUTE_SANITIZER}"
                    ${test_nccl})
else()
  add_skipped_test(gpu.sanitizer gpu_long "no compute-sanitizer")
endif()
add_library(torch_bridge MODULE torch/bridge.cpp)
target_link_libraries(torch_bridge PRIVATE chosen_mode nccl_cpp::dynamic)
target_compile_options(torch_bridge PRIVATE -O0)
add_long_gpu_test(torch 3 "${CMAKE_CURRENT_SOURCE_DIR}/torch/compare.sh" "$<TARGET_FILE:torch_bridge>")
add_long_gpu_test(torch_extension 2 "${CMAKE_CURRENT_SOURCE_DIR}/torch/borrowing.sh")
foreach(example adoption decode experts solver training)
  if(TARGET ${example})
    add_small_gpu_test(${example}_2 0 ${example} 2)
    add_long_gpu_test(${example}_1 0 ${example} 1)
    add_long_gpu_test(${example}_4 0 ${example} 4)
  endif()
endforeach()

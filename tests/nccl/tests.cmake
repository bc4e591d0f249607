# The suite on real NCCL. Each of these skips where there is no GPU.

add_executable(test_nccl support/use_gpu.cpp nccl/checked.cpp nccl/graphs.cpp nccl/raw.cpp)
target_link_libraries(test_nccl PRIVATE harness suite nccl_cpp::nccl_cpp)
target_compile_definitions(test_nccl PRIVATE NCCL_CPP_TEST_BACKEND=Linked)
target_link_options(test_nccl PRIVATE LINKER:-z,now)

add_executable(test_dynamic support/use_gpu.cpp)
target_link_libraries(test_dynamic PRIVATE harness suite nccl_cpp::dynamic)
target_compile_definitions(test_dynamic PRIVATE NCCL_CPP_TEST_BACKEND=Dynamic)

# The nvcc of the toolkit in use, if it has C++20 and cuda::stream_ref.
file(STRINGS "${_nccl_cpp_cuda_include_dir}/cuda_runtime_api.h" cuda REGEX "^#define CUDART_VERSION")
string(REGEX MATCH "[0-9]+" cuda "${cuda}")
if(cuda GREATER_EQUAL 12040)
  find_program(NCCL_CPP_NVCC nvcc NO_DEFAULT_PATH PATHS "${_nccl_cpp_cuda_include_dir}/../bin"
               "${_nccl_cpp_cuda_include_dir}/../../../bin")
endif()

if(NCCL_CPP_NVCC)
  # A command instead of CMake's CUDA language, which needs a complete toolkit.
  add_custom_command(OUTPUT ranges.o
    COMMAND "${NCCL_CPP_NVCC}" -std=c++20 --default-stream per-thread -Werror all-warnings
            "-I$<JOIN:$<TARGET_PROPERTY:harness,INCLUDE_DIRECTORIES>,;-I>" -MD -MF ranges.d
            -c "${CMAKE_CURRENT_SOURCE_DIR}/nccl/ranges.cu" -o ranges.o
    DEPENDS nccl/ranges.cu DEPFILE ranges.d COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(test_nccl PRIVATE ranges.o)

  # Never built: it gives clang-tidy a way to read the file as plain C++.
  add_library(ranges_for_lint OBJECT EXCLUDE_FROM_ALL nccl/ranges.cu)
  set_source_files_properties(nccl/ranges.cu PROPERTIES LANGUAGE CXX)
  target_compile_features(ranges_for_lint PRIVATE cxx_std_20)
  target_compile_definitions(ranges_for_lint PRIVATE THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
  target_include_directories(ranges_for_lint SYSTEM PRIVATE "${_nccl_cpp_cuda_include_dir}/cccl")
  target_link_libraries(ranges_for_lint PRIVATE test_settings)
else()
  add_skipped_test(gpu.ranges gpu "no nvcc 12.4 or later")
endif()

# Lets ranks share a GPU, and keeps NCCL on this machine.
set(one_machine NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0
    NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_MAX_CTAS=4 CUDA_DEVICE_MAX_CONNECTIONS=32
    CUDA_MODULE_LOADING=EAGER)

function(add_gpu_test name ranks)
  add_program_test(gpu.${name} ${ranks} gpu ${ARGN})
  set_property(TEST gpu.${name} APPEND PROPERTY ENVIRONMENT ${one_machine})
  set_tests_properties(gpu.${name} PROPERTIES RESOURCE_LOCK gpu TIMEOUT 600)
endfunction()

foreach(ranks 2 3 8)
  add_gpu_test(${ranks}_threads ${ranks} test_nccl)
endforeach()
set(processes "${CMAKE_CURRENT_SOURCE_DIR}/support/processes.sh")
add_gpu_test(2_processes 2 "${processes}" 2 "$<TARGET_FILE:test_nccl>")
# Without the tests whose raw calls expect a blocking communicator.
add_gpu_test(non_blocking 2 test_nccl "-#" "~[#raw]")
set_property(TEST gpu.non_blocking APPEND PROPERTY ENVIRONMENT NCCL_COMM_BLOCKING=0)
add_gpu_test(checked_threads 3 test_nccl)
add_gpu_test(checked_processes 2 "${processes}" 2 "$<TARGET_FILE:test_nccl>")
set_property(TEST gpu.checked_threads gpu.checked_processes APPEND PROPERTY ENVIRONMENT NCCL_CPP_CHECK=1)
add_gpu_test(large 2 test_nccl [large])
add_gpu_test(dynamic 2 "${processes}" 2 "$<TARGET_FILE:test_dynamic>")

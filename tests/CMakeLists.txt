find_package(Catch2 3.3 QUIET)
if(NOT Catch2_FOUND)
  message(FATAL_ERROR "Could not find Catch2 3.3 or later. scripts/test installs it; or add its "
                      "prefix to CMAKE_PREFIX_PATH, or set NCCL_CPP_BUILD_TESTS=OFF.")
endif()

# Tests take longer to compile than to run.
string(REPLACE "-O3" "-O1" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE .)
target_link_libraries(test_settings INTERFACE chosen_mode)
target_include_directories(test_settings SYSTEM INTERFACE
  "$<TARGET_PROPERTY:Catch2::Catch2,INTERFACE_INCLUDE_DIRECTORIES>")

add_library(harness OBJECT support/harness.cpp support/one_thread.cpp)
target_link_libraries(harness PUBLIC test_settings Catch2::Catch2)
add_library(use_host OBJECT support/use_host.cpp)
target_link_libraries(use_host PUBLIC test_settings)

add_library(linked_library SHARED support/library.cpp)
add_library(loaded_library MODULE support/library.cpp)
foreach(library linked_library loaded_library)
  target_compile_definitions(${library} PRIVATE NCCL_CPP_TEST_LIBRARY=${library})
  target_link_libraries(${library} PRIVATE test_settings)
endforeach()

# The one suite for every backend.
add_library(suite OBJECT suite/checked.cpp suite/communicator.cpp suite/deadlines.cpp
            suite/failure.cpp suite/group.cpp suite/memory.cpp suite/mistakes.cpp
            suite/children.cpp suite/operations.cpp suite/owners.cpp suite/proof.cpp
            suite/buffer_kinds.cpp suite/registered.cpp suite/registered_checked.cpp
            suite/streams.cpp suite/nodes.cpp suite/checked_order.cpp suite/mesh.cpp
            suite/symmetric.cpp
            suite/scan.cpp
            suite/graph_for_ranks.cpp suite/graph_for_ranks_errors.cpp suite/values_for_ranks.cpp
            suite/arguments.cpp suite/dlpack.cpp suite/open_ends.cpp suite/strided.cpp
            suite/strided_rows.cpp suite/strided_random.cpp
            suite/recorder.cpp suite/reductions.cpp suite/sweep.cpp suite/tuning.cpp
            suite/random_generator.cpp suite/random_programs.cpp suite/random_reference.cpp
            suite/random_runner.cpp suite/random_text.cpp
            suite/uneven.cpp suite/values.cpp suite/versions.cpp suite/warm_up.cpp)
target_link_libraries(suite PUBLIC test_settings linked_library ${CMAKE_DL_LIBS})
target_compile_definitions(suite PRIVATE
  NCCL_CPP_TEST_PLUGIN="$<TARGET_FILE:loaded_library>")

# Its files that launch kernels or look inside CUDA, for the backends that run on the CPU.
add_library(suite_kernels OBJECT suite/buckets.cpp suite/contexts.cpp suite/fused.cpp suite/graph.cpp
            suite/kernels.cpp suite/registered_kernels.cpp suite/scan_kernels.cpp)
target_link_libraries(suite_kernels PUBLIC test_settings)

function(add_program_test name ranks label)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${label}" SKIP_RETURN_CODE 77 TIMEOUT 600
    ENVIRONMENT "NCCL_CPP_TEST_RANKS=${ranks};ASAN_OPTIONS=allocator_may_return_null=1;TSAN_OPTIONS=allocator_may_return_null=1")
endfunction()

function(add_skipped_test name label reason)
  add_test(NAME ${name} COMMAND sh -c "echo 'skipped: ${reason}'; exit 77")
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS ${label})
endfunction()

add_executable(test_host host/across_devices.cpp host/arithmetic.cpp host/checked.cpp host/core.cpp
               host/checker.cpp host/dead_buffers.cpp host/deadlocks.cpp host/devices.cpp
               host/exceptions.cpp host/faults.cpp host/frees.cpp host/host.cpp host/malloc_probe.cpp
               host/registration.cpp host/release.cpp host/streams.cpp host/windows.cpp launch/blame.cpp
               launch/coordinator.cpp launch/random_messages.cpp
               launch/recovery.cpp launch/rendezvous.cpp launch/slow_readers.cpp launch/variables.cpp)
target_link_libraries(test_host PRIVATE harness use_host suite suite_kernels)
add_dependencies(test_host loaded_library)
foreach(ranks 2 3 8)
  add_program_test(host.${ranks}_ranks ${ranks} host test_host)
endforeach()
add_program_test(host.checked 3 host test_host)
set_property(TEST host.checked APPEND PROPERTY ENVIRONMENT NCCL_CPP_CHECK=1)
add_program_test(host.symmetric 3 host test_host [symmetric_long])
add_program_test(host.contexts 2 host test_host [contexts])
add_program_test(host.fault_sweep 2 host test_host [sweep])
# The runtime above the double is that above Host, so only its races are worth another build.
if(NOT NCCL_CPP_SANITIZE MATCHES "address")
  include(double/tests.cmake)
  if(TARGET test_double)
    target_sources(test_double PRIVATE double/ungrouped.cpp)
    target_sources(test_double PRIVATE double/graph_for_ranks.cpp)
    target_sources(test_double PRIVATE double/symmetric.cpp)
    add_program_test(double.symmetric 3 double test_double [symmetric_long])
  endif()
endif()
if(NCCL_CPP_SANITIZE)
  return()
endif()

add_program_test(host.1024_ranks 2 host test_host [many])

if(TARGET host_test)
  add_program_test(host.example 0 host host_test)
endif()
if(TARGET mesh)
  add_program_test(host.mesh_example 0 host mesh --host)
endif()

# These replace `operator new` and `pthread_create`.
add_executable(test_resources host/allocations.cpp host/threads.cpp)
target_link_libraries(test_resources PRIVATE harness use_host ${CMAKE_DL_LIBS})
add_program_test(host.allocations 2 host test_resources ~[threads])
add_program_test(host.threads 2 host test_resources [threads])

add_executable(test_no_gpu nccl/no_gpu.cpp)
target_link_libraries(test_no_gpu PRIVATE harness use_host nccl_cpp::nccl_cpp)
add_program_test(no_gpu 2 host test_no_gpu)
set_property(TEST no_gpu APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=)

include(nccl/tests.cmake)
add_long_gpu_test(symmetric 2 test_nccl [symmetric_long])
include(low_latency/tests.cmake)
include(launch/tests.cmake)
include(tools/tests.cmake)
include(compile/tests.cmake)
include(docs/tests.cmake)
include(versions/tests.cmake)
include(install/tests.cmake)
include(boundary/tests.cmake)
include(copies/tests.cmake)
include(compatibility/tests.cmake)
include(ranges/tests.cmake)

# A test that compiles keeps a core busy, while the others mostly sleep. scripts/test has four slots
# for each core and three more, so that both kinds run at once.
get_directory_property(busy TESTS)
list(FILTER busy INCLUDE REGEX
     "^(alone|together|does_not_compile|copies|compatibility|install|versions)\\.|^launch\\.fuzz")
set_tests_properties(${busy} PROPERTIES PROCESSORS 4)
# The longest start first, so that no core idles at the end.
list(FILTER busy EXCLUDE REGEX "^does_not_compile")
set_tests_properties(${busy} PROPERTIES COST 100)
set_tests_properties(copies.plugins install.prepare install.consumers install.only_cuda launch.fuzz
                     versions.headers PROPERTIES COST 200)

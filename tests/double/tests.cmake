# The suite on the Linked backend, over a strict double of CUDA and NCCL 2 that has eight devices.

if(cuda LESS 11040)
  add_skipped_test(double.suite double "the double needs CUDA 11.4 or later")
  return()
endif()

# It has the driver's name, under which the library looks for the driver's functions.
add_library(cuda_double SHARED double/communicators.cpp double/config.cpp double/devices.cpp
            double/graphs.cpp double/groups.cpp double/memory.cpp double/operations.cpp
            double/resources.cpp double/streams.cpp)
target_link_libraries(cuda_double PRIVATE test_settings)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY double CXX_VISIBILITY_PRESET default)
# The library's weak references spell NCCL's enums as int, and here they meet the definitions.
target_compile_options(cuda_double PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-attribute-alias>)
if(NOT NCCL_CPP_SANITIZE)
  # The suite saves more than this costs. clang-tidy's precompiled header is not optimised.
  target_compile_options(cuda_double PRIVATE -O1
                         "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-validate-pch>")
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  # The library's table spells NCCL's newer structs and handles as void*, on purpose.
  target_compile_options(cuda_double PRIVATE -fno-sanitize=function)
endif()
# With this, LD_LIBRARY_PATH cannot put the real driver in its place.
target_link_options(cuda_double INTERFACE LINKER:--disable-new-dtags)

add_executable(test_double double/use_double.cpp double/backend.cpp double/one_thread.cpp
               double/releases.cpp double/rules.cpp nccl/checked.cpp nccl/graphs.cpp
               nccl/malloc_probe.cpp nccl/raw.cpp)
target_link_libraries(test_double PRIVATE harness suite suite_kernels cuda_double)
add_dependencies(test_double loaded_library)

set(cases "~[rules]~[one_thread]")
if(NCCL_CPP_SANITIZE)
  string(APPEND cases "~[warm_up]")  # There its large reductions outlast the tests' deadline.
endif()
# The suite mostly waits for deadlines, so its shards hardly slow each other.
add_program_test(double.suite 8 double "${CMAKE_CURRENT_SOURCE_DIR}/support/shards.sh"
                 $<TARGET_FILE:test_double> "${cases}")
add_program_test(double.one_thread 8 double test_double [one_thread])
if(NOT NCCL_CPP_SANITIZE)  # The sanitizers do not follow fibers.
  add_program_test(double.both_ways 8 double test_double [both_ways])
  set_property(TEST double.both_ways APPEND PROPERTY ENVIRONMENT NCCL_CPP_TEST_ONE_THREAD=1)
endif()
add_program_test(double.rules 8 double test_double [rules])
add_program_test(double.random 3 double test_double [random])
add_program_test(double.loop 8 double test_double [loop])
# It touches gigabytes, which is quicker in huge pages.
set_property(TEST double.loop APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.hugetlb=1)

# Each of these needs a process in which nothing has happened yet.
add_program_test(double.contexts 8 double test_double [contexts])
add_program_test(double.context_rules 8 double test_double [context_rules])
add_program_test(double.conf_file 8 double test_double [conf_file])
add_program_test(double.malloc_waits 8 double test_double [malloc_waits])
add_program_test(double.late_pool 2 double test_double [late_pool])

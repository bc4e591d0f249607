# Settings for this project's own programs. Users of the library get none of them.

option(NCCL_CPP_WERROR "Treat warnings in this project's programs as errors" OFF)
option(NCCL_CPP_SEPARATE "Use separate compilation for this project's programs" ON)
set(NCCL_CPP_SANITIZE "" CACHE STRING "Sanitizers for this project's programs, as for -fsanitize")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(NCCL_CPP_WARNINGS -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion
    -Wnon-virtual-dtor -Woverloaded-virtual -Wcast-align -Wundef -Wformat=2)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${NCCL_CPP_WARNINGS}>")
if(NCCL_CPP_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>")
endif()
if(NCCL_CPP_SANITIZE)
  add_compile_options(-fsanitize=${NCCL_CPP_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${NCCL_CPP_SANITIZE})
endif()

# Here the library's headers are not system headers: their warnings count.
set_target_properties(nccl_cpp::host PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")
get_filename_component(nccl_include "${_nccl_cpp_nccl_header}" DIRECTORY)
target_include_directories(nccl_cpp::host INTERFACE "${nccl_include}" "${_nccl_cpp_cuda_include_dir}")
include_directories("${PROJECT_SOURCE_DIR}/include")

# The implementation is this project's code too, but its target is older than these settings.
get_directory_property(options COMPILE_OPTIONS)
target_compile_options(nccl_cpp_implementation PRIVATE ${options})
target_include_directories(nccl_cpp_implementation PRIVATE "${PROJECT_SOURCE_DIR}/include")
set_target_properties(nccl_cpp_implementation PROPERTIES CXX_STANDARD 17 CXX_EXTENSIONS OFF
                      EXPORT_COMPILE_COMMANDS ON)

# The library in the chosen mode. A program adds the target of its backend.
add_library(chosen_mode INTERFACE)
target_link_libraries(chosen_mode INTERFACE nccl_cpp::host)
if(NCCL_CPP_SEPARATE)
  target_link_libraries(chosen_mode INTERFACE nccl_cpp_implementation)
  target_compile_definitions(chosen_mode INTERFACE NCCL_CPP_SEPARATE_COMPILATION)
endif()

# The nvcc of the toolkit in use, if it has C++20 and cuda::stream_ref.
file(STRINGS "${_nccl_cpp_cuda_include_dir}/cuda_runtime_api.h" cuda REGEX "^#define CUDART_VERSION")
string(REGEX MATCH "[0-9]+" cuda "${cuda}")
if(cuda GREATER_EQUAL 12040)
  find_program(NCCL_CPP_NVCC nvcc NO_DEFAULT_PATH PATHS "${_nccl_cpp_cuda_include_dir}/../bin"
               "${_nccl_cpp_cuda_include_dir}/../../../bin")
endif()

# The kernels are built for this machine's GPU. Without one they are built for sm_90, which compiles
# their programmatic dependent launch too.
set(arch sm_90)
if(EXISTS /dev/nvidiactl)
  set(arch native)
endif()
set(NCCL_CPP_CUDA_ARCH ${arch} CACHE STRING "The GPU for this project's kernels, as for nvcc -arch")

# usage: target_cuda_source(TARGET FILE [NVCC_ARGUMENT...])
# A command instead of CMake's CUDA language, which needs a complete toolkit.
function(target_cuda_source target file)
  get_filename_component(name "${file}" NAME_WE)
  add_custom_command(OUTPUT ${name}.o
    COMMAND "${NCCL_CPP_NVCC}" -Werror all-warnings -arch=${NCCL_CPP_CUDA_ARCH}
            "-I$<JOIN:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,;-I>"
            "$<$<BOOL:${NCCL_CPP_SEPARATE}>:-DNCCL_CPP_SEPARATE_COMPILATION>" -MD -MF ${name}.d
            ${ARGN} -c "${CMAKE_CURRENT_SOURCE_DIR}/${file}" -o ${name}.o
    DEPENDS "${file}" DEPFILE ${name}.d COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${target} PRIVATE ${name}.o)
  target_link_libraries(${target} PRIVATE chosen_mode)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()

# Never built: it gives clang-tidy a way to read files that only a script compiles.
function(add_lint name)
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  target_link_libraries(${name} PRIVATE chosen_mode)
endfunction()

# The same for CUDA files.
function(add_cuda_lint name)
  add_lint(${name} ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  get_filename_component(toolkit "${NCCL_CPP_NVCC}/../.." ABSOLUTE)
  target_compile_features(${name} PRIVATE cxx_std_20)
  target_compile_options(${name} PRIVATE -xcuda --cuda-host-only "--cuda-path=${toolkit}" -w)
  target_include_directories(${name} SYSTEM PRIVATE "${_nccl_cpp_cuda_include_dir}/cccl")
endfunction()

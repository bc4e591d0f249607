# Settings for this project's own programs. Users of the library get none of them.

option(NCCL_CPP_WERROR "Treat warnings in this project's programs as errors" OFF)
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

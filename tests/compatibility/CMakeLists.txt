# A user's project that was written for release 0.1.0. Later releases must build it as it is, so
# a change to the library is never a reason to edit the sources here.
cmake_minimum_required(VERSION 3.21)
project(compatibility LANGUAGES CXX)

option(SEPARATE "Link nccl_cpp::compiled beside each target" OFF)
set(MPI_MODULE "" CACHE STRING "The name under which pkg-config knows MPI, if there is one")

find_package(nccl_cpp 0.1 REQUIRED)

set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_executable(everything main.cpp communicators.cpp memory.cpp operations.cpp values.cpp)
target_link_libraries(everything PRIVATE nccl_cpp::nccl_cpp)
# As one file, the program pays for the headers only once.
set_target_properties(everything PROPERTIES UNITY_BUILD ON)
if(MPI_MODULE)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(mpi REQUIRED IMPORTED_TARGET ${MPI_MODULE})
  target_link_libraries(everything PRIVATE PkgConfig::mpi)
  target_compile_definitions(everything PRIVATE WITH_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()

add_executable(loading loading.cpp)
target_link_libraries(loading PRIVATE nccl_cpp::dynamic)

add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE nccl_cpp::host)

foreach(target everything loading plugin)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
  if(SEPARATE)
    target_link_libraries(${target} PRIVATE nccl_cpp::compiled)
  endif()
endforeach()

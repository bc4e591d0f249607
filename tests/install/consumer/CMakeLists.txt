# A user's project. BEFORE is CMake code that runs first; FROM and SOURCE say how to get nccl_cpp.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

cmake_language(EVAL CODE "${BEFORE}")
if(FROM STREQUAL "subdirectory")
  add_subdirectory("${SOURCE}" nccl_cpp)
elseif(FROM STREQUAL "git")
  include(FetchContent)
  FetchContent_Declare(nccl_cpp GIT_REPOSITORY "${SOURCE}" GIT_TAG main)
  FetchContent_MakeAvailable(nccl_cpp)
else()
  find_package(nccl_cpp 0.1 REQUIRED)
endif()
cmake_language(EVAL CODE "${AFTER}")

# The program gets NCCL only through this library, which is static unless BUILD_SHARED_LIBS.
add_library(sum sum.cpp)
if(HEADER_ONLY)
  target_link_libraries(sum PRIVATE nccl_cpp::nccl_cpp)
else()
  target_link_libraries(sum PRIVATE nccl_cpp::compiled)
endif()
install(TARGETS sum EXPORT consumer)
install(EXPORT consumer DESTINATION share/consumer)

add_executable(main main.cpp)
target_link_libraries(main PRIVATE sum)

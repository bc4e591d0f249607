# A project in LANGUAGE alone, with a program for each backend of nccl_cpp::compiled that is not
# linked. EXPORTS is the file that an installed `consumer` has exported.
cmake_minimum_required(VERSION 3.21)
project(downstream LANGUAGES ${LANGUAGE})

find_package(nccl_cpp REQUIRED)
add_link_options(LINKER:--no-as-needed)
set_source_files_properties(backend.cpp PROPERTIES LANGUAGE ${LANGUAGE})
foreach(backend Dynamic Host)
  add_executable(${backend} backend.cpp)
  target_compile_definitions(${backend} PRIVATE BACKEND=${backend})
  target_link_libraries(${backend} PRIVATE nccl_cpp::compiled)
endforeach()

if(EXPORTS)
  include("${EXPORTS}")
  add_executable(main ../consumer/main.cpp)
  target_link_libraries(main PRIVATE sum)
endif()

# What must compile and what must not.

set(includes "${nccl_include}" "${_nccl_cpp_cuda_include_dir}")
list(REMOVE_ITEM includes /usr/include)  # Naming it would break the standard library's headers.
list(TRANSFORM includes PREPEND "-isystem;")
list(PREPEND includes "-I${PROJECT_SOURCE_DIR}/include")
set(mistakes "${CMAKE_CURRENT_LIST_DIR}/mistakes.cpp")

add_library(no_mistake OBJECT "${mistakes}")
target_link_libraries(no_mistake PRIVATE nccl_cpp::host)

# GCC finds this in place of the header, which takes most of each mistake's time.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(precompiled "${CMAKE_CURRENT_BINARY_DIR}/precompiled")
  file(MAKE_DIRECTORY "${precompiled}/nccl_cpp")
  add_test(NAME does_not_compile.prepare COMMAND "${CMAKE_CXX_COMPILER}" -std=c++17 -w ${includes}
           "${PROJECT_SOURCE_DIR}/include/nccl_cpp/host.hpp" -o "${precompiled}/nccl_cpp/host.hpp.gch")
  set_tests_properties(does_not_compile.prepare PROPERTIES LABELS compile FIXTURES_SETUP precompiled)
  set(precompiled "-I${precompiled}")
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${mistakes}")
file(STRINGS "${mistakes}" blocks REGEX "^#ifdef")
foreach(block IN LISTS blocks)
  string(REGEX MATCH "^#ifdef ([A-Z_]+) +// (.*)" block "${block}")
  string(TOLOWER "does_not_compile.${CMAKE_MATCH_1}" name)
  add_test(NAME ${name} COMMAND "${CMAKE_CURRENT_LIST_DIR}/must_fail.sh" "${CMAKE_MATCH_2}"
           "${CMAKE_CXX_COMPILER}" -std=c++17 ${precompiled} ${includes} -D${CMAKE_MATCH_1} "${mistakes}")
  set_tests_properties(${name} PROPERTIES LABELS compile FIXTURES_REQUIRED precompiled)
endforeach()

add_program_test(layers 0 compile "${CMAKE_CURRENT_LIST_DIR}/layers.sh")

function(add_alone_test name share)
  add_test(NAME alone.${name} COMMAND "${CMAKE_CURRENT_LIST_DIR}/alone.sh"
           "${PROJECT_SOURCE_DIR}/include" ${share} ${ARGN} ${includes})
  set_tests_properties(alone.${name} PROPERTIES LABELS alone SKIP_RETURN_CODE 77 COST 100)
endfunction()

foreach(standard 17 20)
  math(EXPR share "${standard} % 2")
  set(strictly -std=c++${standard} -pthread ${NCCL_CPP_WARNINGS} -Werror)
  add_alone_test(clang++.${standard} ${share} -fsyntax-only clang++ ${strictly})
  add_alone_test(g++.${standard} - -fsyntax-only g++ ${strictly})
  # Stops after nvcc's own front end; the host compiler's turn is tested above.
  add_alone_test(nvcc.${standard} - --ptx "${NCCL_CPP_NVCC}" -std=c++${standard} -x cu
                 -Werror all-warnings)
endforeach()

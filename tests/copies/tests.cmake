# Several copies of the library in one process.

set(here "${CMAKE_CURRENT_LIST_DIR}")
add_program_test(copies.plugins 0 "copies;exhaustive" "${here}/plugins.sh" ${includes})
add_program_test(copies.through_program 0 "copies;exhaustive" "${here}/through_program.sh" ${includes})
add_program_test(copies.two_headers 0 "copies;exhaustive" "${here}/two_headers.sh" "${releases}"
                 "${CMAKE_CXX_COMPILER}" "-I${PROJECT_SOURCE_DIR}/include")

set_target_properties(nccl_cpp_implementation PROPERTIES EXCLUDE_FROM_ALL OFF)
add_program_test(copies.mixed_modes 0 copies "${here}/mixed_modes.sh"
                 "$<TARGET_FILE:nccl_cpp_implementation>" "${CMAKE_CXX_COMPILER}" ${includes})

add_lint(copies_for_lint copies/borrower.cpp copies/library.cpp copies/mode.cpp copies/worker.cpp)
target_compile_definitions(copies_for_lint PRIVATE LIBRARY=newer)
add_lint(copies_programs_for_lint copies/lender.cpp copies/loader.cpp copies/mixed_modes.cpp
         copies/through_program.cpp copies/two_headers.cpp)
set_target_properties(copies_programs_for_lint PROPERTIES UNITY_BUILD OFF)

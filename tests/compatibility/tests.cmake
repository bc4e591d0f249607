# A project that was written for release 0.1.0, in both modes.

add_program_test(compatibility.header_only 0 compatibility "${CMAKE_CURRENT_LIST_DIR}/run.sh"
                 header_only "${releases}")
add_program_test(compatibility.separate 0 "compatibility;exhaustive" "${CMAKE_CURRENT_LIST_DIR}/run.sh"
                 separate "${releases}")

add_lint(compatibility_for_lint compatibility/main.cpp compatibility/communicators.cpp
         compatibility/memory.cpp compatibility/operations.cpp compatibility/plugin.cpp
         compatibility/values.cpp)
add_lint(loading_for_lint compatibility/loading.cpp)

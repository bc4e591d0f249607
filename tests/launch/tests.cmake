# Jobs of several processes. Without a GPU they run on Solo, a stand-in for NCCL.

set(here "${CMAKE_CURRENT_LIST_DIR}")

# Each program compiles the simulator anyway, so this file costs nothing as a part of its unity build.
add_library(use_either INTERFACE)
target_sources(use_either INTERFACE "${here}/use_either.cpp")
target_link_libraries(use_either INTERFACE test_settings nccl_cpp::nccl_cpp)
add_executable(member launch/member.cpp)
target_link_libraries(member PRIVATE use_either)
target_compile_options(member PRIVATE -O0)
set(member "$<TARGET_FILE:member>")

add_executable(starter launch/starter.cpp)
target_link_libraries(starter PRIVATE use_either)
target_compile_options(starter PRIVATE -O0)
set(starter "$<TARGET_FILE:starter>")

add_program_test(launch.scenes 0 launch "${here}/scenes.sh" ${member} solo)
set_property(TEST launch.scenes APPEND PROPERTY ENVIRONMENT NCCL_CPP_TEST_JOBS=8)
add_program_test(launch.cycles 0 launch "${here}/scenes.sh" ${member} solo cycles)
add_program_test(launch.two_hosts 0 launch "${here}/two_hosts.sh" ${member})
add_program_test(launch.silence 0 launch "${here}/silence.sh" ${member})
add_program_test(launch.addresses 0 launch "${here}/addresses.sh" ${starter})
foreach(launcher slurm torchrun flux intel_mpi mvapich)
  add_program_test(launch.cluster_${launcher} 0 launch "${here}/launchers.sh" ${launcher} ${starter})
endforeach()
add_small_gpu_test(torchrun 0 "${here}/torchrun.sh" ${member})
add_long_gpu_test(cycles 0 "${here}/scenes.sh" ${member} sockets cycles)
add_gpu_test(scenes 0 "${here}/scenes.sh" ${member} p2p "trial 2 stalled mid_run" "recover 0 killed"
             static mismatch "watchdog synchronise" "exits 2 early" "late_close 0" illegal_address
             "user_graph free" nodes same_gpu)
foreach(transport sockets p2p)
  add_long_gpu_test(scenes_${transport} 0 "${here}/scenes.sh" ${member} ${transport})
endforeach()
if(TARGET elastic)
  add_small_gpu_test(elastic 0 elastic)
endif()

find_package(PkgConfig QUIET)
foreach(flavour openmpi mpich)
  string(REPLACE open o module ${flavour})
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${flavour} QUIET IMPORTED_TARGET ${module})
  endif()
  if(NOT ${flavour}_FOUND)
    add_skipped_test(launch.${flavour} launch "no ${flavour}")
    continue()
  endif()
  add_executable(${flavour}_member launch/mpi_member.cpp)
  set(mpi_target PkgConfig::${flavour})
  target_compile_definitions(${mpi_target} INTERFACE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(${flavour}_member PRIVATE use_either ${mpi_target})
  target_compile_options(${flavour}_member PRIVATE -O0)
  add_program_test(launch.${flavour} 0 launch "${here}/mpi.sh" ${flavour} ${member} "$<TARGET_FILE:${flavour}_member>")
  set_property(TEST launch.${flavour} APPEND PROPERTY ENVIRONMENT ${one_machine})
  set_tests_properties(launch.${flavour} PROPERTIES RESOURCE_LOCK "${gpu_slots}")
  add_program_test(launch.cluster_${flavour} 0 launch "${here}/launchers.sh" ${flavour} ${starter}
                   "$<TARGET_FILE:${flavour}_member>")
endforeach()

add_lint(fuzz_for_lint launch/fuzz.cpp)
add_program_test(launch.fuzz 0 launch "${here}/fuzz.sh" 100000 "-I${PROJECT_SOURCE_DIR}/include"
                 "-I${nccl_include}" "-I${_nccl_cpp_cuda_include_dir}")

# What helps to debug or measure a job from outside it.

add_program_test(tools.diverge 0 tools "${CMAKE_CURRENT_LIST_DIR}/diverge.sh")
add_executable(failing_job tools/failing_job.cpp)
target_link_libraries(failing_job PRIVATE test_settings)
target_compile_options(failing_job PRIVATE -O0)
add_program_test(tools.diverge_on_host 0 tools "${CMAKE_CURRENT_LIST_DIR}/diverge_on_host.sh"
                 "$<TARGET_FILE:failing_job>")

add_program_test(tools.benchmark 0 tools "${CMAKE_CURRENT_LIST_DIR}/benchmark.sh")

if(TARGET doctor)
  add_program_test(tools.doctor 0 tools "${CMAKE_CURRENT_LIST_DIR}/doctor.sh" "$<TARGET_FILE:doctor>" no_gpu)
  add_small_gpu_test(doctor 0 "${CMAKE_CURRENT_LIST_DIR}/doctor.sh" "$<TARGET_FILE:doctor>" gpu)
endif()

if(EXISTS "${_nccl_cpp_cuda_include_dir}/nvtx3/nvToolsExt.h")
  set(has_nvtx ON)
  target_sources(test_no_gpu PRIVATE tools/nvtx.cpp)
else()
  add_skipped_test(tools.nvtx tools "no NVTX headers")
endif()

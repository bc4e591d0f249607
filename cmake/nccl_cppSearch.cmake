# Looking for files. The find_* commands would not do: a header and its library must come from the
# same copy, a hint must never fall through to another copy, and a failure lists where it looked.

# Sets `out` to the first of `names` in any of `folders`, or to nothing, and adds those folders to
# `looked` in the caller's scope.
function(_nccl_cpp_first out folders names)
  set(${out} "" PARENT_SCOPE)
  set(looked ${looked} ${folders} PARENT_SCOPE)
  foreach(folder IN LISTS folders)
    foreach(name IN LISTS names)
      if(EXISTS "${folder}/${name}" AND NOT IS_DIRECTORY "${folder}/${name}")
        set(${out} "${folder}/${name}" PARENT_SCOPE)
        return()
      endif()
    endforeach()
  endforeach()
endfunction()

# Sets `include_folders` and `library_folders` to where an installation under `prefix` may keep them.
function(_nccl_cpp_layout prefix)
  set(target "${prefix}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux")
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" AND NOT EXISTS "${target}")
    set(target "${prefix}/targets/sbsa-linux")
  endif()
  set(includes "${prefix}/include")
  set(libraries "${prefix}/lib" "${prefix}/lib64")
  if(CMAKE_LIBRARY_ARCHITECTURE)
    list(APPEND libraries "${prefix}/lib/${CMAKE_LIBRARY_ARCHITECTURE}")
  endif()
  if(EXISTS "${target}")
    list(APPEND includes "${target}/include")
    list(APPEND libraries "${target}/lib")
  endif()
  set(include_folders "${includes}" PARENT_SCOPE)
  set(library_folders "${libraries}" PARENT_SCOPE)
endfunction()

# Tidies a path as people type it: spaces and line ends around it, ~, or relative to the top source.
function(_nccl_cpp_path out text)
  string(STRIP "${text}" path)
  string(REGEX REPLACE "^~(/|$)" "$ENV{HOME}/" path "${path}")
  get_filename_component(path "${path}" ABSOLUTE BASE_DIR "${CMAKE_SOURCE_DIR}")
  set(${out} "${path}" PARENT_SCOPE)
endfunction()

# Sets `out` to CMAKE_PREFIX_PATH and the active conda and Python environments.
function(_nccl_cpp_user_prefixes out)
  string(REPLACE ":" ";" from_environment "$ENV{CMAKE_PREFIX_PATH}")
  set(${out} ${CMAKE_PREFIX_PATH} ${from_environment} $ENV{CONDA_PREFIX} $ENV{VIRTUAL_ENV}
      PARENT_SCOPE)
endfunction()

function(_nccl_cpp_looked_message out)
  list(REMOVE_DUPLICATES looked)
  list(JOIN looked "\n  " folders)
  set(${out} "Looked in:\n  ${folders}\n" PARENT_SCOPE)
endfunction()

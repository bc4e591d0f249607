# Finds NCCL and the CUDA runtime. Neither nvcc nor the CUDA language is needed.

find_program(NCCL_CPP_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
             PATHS /usr/local/cuda PATH_SUFFIXES bin)
get_filename_component(_nccl_cpp_bin "${NCCL_CPP_NVCC}" DIRECTORY)
set(_nccl_cpp_cuda ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} "${_nccl_cpp_bin}/.."
    /usr/local/cuda)

find_path(NCCL_CPP_CUDA_INCLUDE cuda_runtime.h HINTS ${_nccl_cpp_cuda} PATH_SUFFIXES include)
find_library(NCCL_CPP_CUDART NAMES cudart libcudart.so.13 libcudart.so.12 NAMES_PER_DIR
             HINTS "${NCCL_CPP_CUDA_INCLUDE}/.." PATH_SUFFIXES lib64 lib)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ${_nccl_cpp_cuda} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
             HINTS "${NCCL_INCLUDE_DIR}/.." PATH_SUFFIXES lib64 lib)
if(NOT NCCL_CPP_CUDA_INCLUDE OR NOT NCCL_CPP_CUDART)
  message(FATAL_ERROR "Could not find CUDA. Set CUDAToolkit_ROOT to the toolkit's folder.")
elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(FATAL_ERROR "Could not find NCCL. Set NCCL_ROOT to the folder above include/nccl.h.")
endif()

add_library(nccl_cpp::detail_headers INTERFACE IMPORTED GLOBAL)
target_include_directories(nccl_cpp::detail_headers INTERFACE "${NCCL_INCLUDE_DIR}"
                           "${NCCL_CPP_CUDA_INCLUDE}")
add_library(nccl_cpp::detail_cudart SHARED IMPORTED GLOBAL)
set_target_properties(nccl_cpp::detail_cudart PROPERTIES IMPORTED_LOCATION "${NCCL_CPP_CUDART}")
add_library(nccl_cpp::detail_nccl SHARED IMPORTED GLOBAL)
set_target_properties(nccl_cpp::detail_nccl PROPERTIES IMPORTED_LOCATION "${NCCL_LIBRARY}")

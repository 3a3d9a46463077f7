# libbraid_cuda.so, where CUDA 12 or newer and NCCL are found. The target `braid_all` is the program with it.

add_custom_target(braid_all DEPENDS braid)
if(NOT BRAID_CUDA)
  return()
endif()
find_package(CUDAToolkit 12 QUIET)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  return()
elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(WARNING "The CUDA toolkit is here and NCCL is not, so the CUDA module is not built")
  return()
endif()

set(backend ${PROJECT_SOURCE_DIR}/megatron_core/backend/cuda)
file(GLOB BRAID_CUDA_KERNELS CONFIGURE_DEPENDS ${backend}/*.cu)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR} ${RANDOM123_INCLUDE_DIR})
target_link_libraries(cuda_headers INTERFACE fmt::fmt)

# All but the kernels, cuDNN and CUTLASS. The tests link the same objects to their stand-in for a GPU.
file(GLOB host_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${backend}/*.cpp parallel/comm/nccl/*.cpp)
list(FILTER host_sources EXCLUDE REGEX "fused_attention_|grouped_library_")
braid_batch(host_batch cuda ${host_sources} parallel/gpu/cuda_module.cpp)
add_library(cuda_host OBJECT ${host_batch})
set_target_properties(cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(cuda_host PUBLIC cuda_headers)
if(BRAID_SANITIZE)
  return()
endif()

# nvcc is called directly, since older versions of CMake cannot ask it for C++20. A spilled register is a warning.
set(nvcc_options -std=c++20 -O2 --extended-lambda --expt-relaxed-constexpr -Xcompiler=-fPIC -Xptxas=--warn-on-spills
  -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_90,code=compute_90
  $<$<BOOL:${BRAID_WERROR}>:--Werror=all-warnings>)
function(braid_nvcc kernel prefix)
  cmake_path(GET kernel STEM name)
  set(object ${PROJECT_BINARY_DIR}/${prefix}_${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d COMMAND_EXPAND_LISTS COMMENT "Building CUDA object ${name}"
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} ${nvcc_options} -I${PROJECT_SOURCE_DIR}
            ${ARGN} -MD -MF ${object}.d -c ${kernel} -o ${object})
  set(kernel_objects ${kernel_objects} ${object} PARENT_SCOPE)
endfunction()
foreach(kernel ${BRAID_CUDA_KERNELS})
  braid_nvcc(${kernel} cuda)
endforeach()
if(EXISTS ${BRAID_CUTLASS}/cutlass/cutlass.h)
  braid_nvcc(${backend}/cutlass/grouped_library.cu cutlass -isystem ${BRAID_CUTLASS} -DNDEBUG)
else()
  list(APPEND kernel_objects ${backend}/grouped_library_absent.cpp)
endif()

add_library(braid_cuda MODULE ${kernel_objects})
set_target_properties(braid_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(braid_cuda PRIVATE cuda_host CUDA::cudart CUDA::cublasLt ${NCCL_LIBRARY})
add_dependencies(braid_all braid_cuda)

find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(CUDNN_LIBRARY AND EXISTS ${BRAID_CUDNN_FRONTEND}/cudnn_frontend.h)
  add_library(cudnn_attention OBJECT ${backend}/fused_attention_cudnn.cpp)
  set_target_properties(cudnn_attention PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # It only builds plans, and optimizing NVIDIA's headers takes minutes.
  target_compile_options(cudnn_attention PRIVATE -O0)
  target_compile_definitions(cudnn_attention PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_include_directories(cudnn_attention SYSTEM PRIVATE ${BRAID_CUDNN_FRONTEND})
  target_link_libraries(cudnn_attention PUBLIC cuda_headers ${CUDNN_LIBRARY} CUDA::nvrtc CUDA::cudart)
  target_link_libraries(braid_cuda PRIVATE cudnn_attention)
else()
  target_sources(braid_cuda PRIVATE ${backend}/fused_attention_absent.cpp)
endif()

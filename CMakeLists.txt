cmake_minimum_required(VERSION 3.22)
project(braid VERSION 0.1.0 DESCRIPTION "Hybrid-parallel training of language models" LANGUAGES CXX)

option(BRAID_TESTS "Build the tests" OFF)
option(BRAID_WERROR "Treat warnings as errors" OFF)
option(BRAID_CUDA "Build the CUDA module, if the toolkit and NCCL are found" ON)
set(BRAID_CUDNN_FRONTEND "" CACHE PATH "The folder with cudnn_frontend.h, for fused attention")
set(BRAID_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them: thread, or address,undefined")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(megatron_core)
add_subdirectory(parallel)
add_subdirectory(models)
add_subdirectory(distopt)
add_subdirectory(training)
add_subdirectory(tools)
include(cmake/Cuda.cmake)

if(BRAID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

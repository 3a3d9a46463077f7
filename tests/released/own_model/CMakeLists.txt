cmake_minimum_required(VERSION 3.22)
project(parallel_blocks LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(BRAID_GIT_URL "" CACHE STRING "Build braid from this repository, instead of finding it installed")
if(BRAID_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(braid GIT_REPOSITORY ${BRAID_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(braid)
else()
  find_package(braid 0.1 REQUIRED)
endif()

add_executable(parallel_blocks main.cpp)
target_link_libraries(parallel_blocks PRIVATE braid::tools)

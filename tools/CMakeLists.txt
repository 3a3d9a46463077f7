add_executable(braid
  cli/doctor.cpp
  cli/eval.cpp
  cli/export.cpp
  cli/generate.cpp
  cli/keys.cpp
  cli/main.cpp
  cli/plan.cpp
  cli/preprocess.cpp
  cli/train.cpp
  cli/verify.cpp
)
target_link_libraries(braid PRIVATE braid::training CLI11::CLI11)
set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_DEFINITIONS BRAID_VERSION="${PROJECT_VERSION}")
# The CUDA module takes tensors, errors and the like from the program that loads it.
set_target_properties(braid PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(BRAID_TESTS)
  find_package(benchmark REQUIRED)
  add_executable(kernel_benchmarks bench/kernel_benchmarks.cpp)
  target_link_libraries(kernel_benchmarks PRIVATE braid::parallel benchmark::benchmark)
endif()

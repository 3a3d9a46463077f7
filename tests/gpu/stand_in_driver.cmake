# A libcuda.so.1 with which the real cuDNN compiles plans on a machine that has no GPU. It exports every function of the
# toolkit's stub library. Those that load code succeed, and give a handle that is not null; the rest fail as the stub's do.

execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only --just-symbols ${CUDA_cuda_driver_LIBRARY}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]*" symbols "${symbols}")
list(REMOVE_DUPLICATES symbols)
set(driver_source "extern \"C\" {\n")
foreach(symbol IN LISTS symbols)
  if(symbol MATCHES "^cu(LibraryLoadData|LibraryGetKernel|KernelGetFunction|ModuleLoadData|ModuleLoadDataEx|ModuleGetFunction)$")
    string(APPEND driver_source "int ${symbol}(void** handle) { *handle = handle; return 0; }\n")
  elseif(symbol MATCHES "^cu(LibraryUnload|ModuleUnload|KernelSetAttribute|FuncSetAttribute)$")
    string(APPEND driver_source "int ${symbol}() { return 0; }\n")
  else()
    string(APPEND driver_source "int ${symbol}() { return 34; }\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT stand_in_driver.cpp CONTENT "${driver_source}}\n")

add_library(stand_in_driver SHARED ${CMAKE_CURRENT_BINARY_DIR}/stand_in_driver.cpp)
# In a folder of its own, so that no other test finds a driver.
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY driver
  EXPORT_COMPILE_COMMANDS OFF)
target_link_options(stand_in_driver INTERFACE LINKER:--no-as-needed)

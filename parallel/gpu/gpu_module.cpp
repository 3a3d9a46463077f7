#include "parallel/gpu/gpu_module.h"

#include <dlfcn.h>

#include <cstdlib>

#include "megatron_core/io/file.h"
#include "megatron_core/support/text.h"

namespace braid {

// Each setting prevents a deadlock. Loading a kernel at its first use can wait for a running transfer, while
// the transfer waits for the kernel. So can connecting a collective at its first use. Two streams that share
// a hardware queue can block each other in the same way.
void set_environment_for_gpu_traffic() {
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
}

GpuSearch find_gpus() {
  const std::optional<std::string> named = environment_variable("BRAID_CUDA_MODULE");
  // The driver is looked for first, since the module's libraries take a while to load.
  if (!named && dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return {.why_not = "there is no NVIDIA driver"};
  const std::string path = named.value_or(module_path("libbraid_cuda.so"));
  if (!path_exists(path))
    return {.why_not = path + " is missing; it is built where the CUDA toolkit is found"};

  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, "braid_gpu_module") : nullptr;
  if (entry == nullptr) return {.why_not = dlerror()};
  const GpuModule* module = reinterpret_cast<decltype(&braid_gpu_module)>(entry)();
  try {
    module->gpus();
  } catch (const std::runtime_error& error) {
    return {.why_not = error.what()};
  }
  return {module};
}

}  // namespace braid

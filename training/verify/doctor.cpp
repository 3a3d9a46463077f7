#include "training/verify/doctor.h"

#include "megatron_core/backend/cases/compare.h"
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/support/memory.h"
#include "megatron_core/support/text.h"
#include "parallel/gpu/gpu_module.h"
#include "training/engine/run_ranks.h"

namespace braid {
namespace {

// Checks the backend's operations against those of the CPU backend on its plainest instruction set.
void require_operations(std::unique_ptr<Backend> backend) {
  Device tested(std::move(backend));
  Device reference(
      make_cpu_backend({.instruction_set = cpu_instruction_sets().back(), .gemm = GemmChoice::Own}));
  std::string failures;
  for (const OpCheck& check : check_operations(tested, reference)) {
    if (!check.failure.empty())
      failures += fmt::format("\n  {}: {}", check.name, check.failure);
    else if (!check.passed())
      failures += fmt::format("\n  {}: an error of {:.3g}, where {:.3g} is allowed", check.name, check.error,
                              check.allowed);
  }
  if (!failures.empty()) fail("these differ:{}", failures);
}

// Each rank gives small whole numbers, whose sums every type holds exactly.
void require_transfers(const RankContext& context) {
  constexpr int64_t kPart = 40'003;
  Communicator& group = context.groups.world();
  Device& device = context.device;
  const int previous = (group.rank() + group.size() - 1) % group.size();
  const auto values_of = [&](int rank, int64_t count, int64_t first = 0) {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i)
      values[i] = (first + i) % group.size() == rank || rank < 0 ? static_cast<float>((first + i) % 251) : 0;
    return values;
  };
  for (const DType dtype : {DType::Float32, DType::BFloat16, DType::Float16}) {
    const auto own = [&] {
      return device.cast(device.upload(values_of(group.rank(), kPart * group.size())), dtype);
    };
    const auto expect = [&](const char* what, Transfer transfer, const Tensor& result,
                            const std::vector<float>& expected) {
      transfer.wait();
      if (device.download(result) != expected)
        fail("{} of {} gives rank {} wrong values", what, name_of(dtype), group.rank());
    };
    const Tensor summed = own();
    const Tensor part = device.empty(dtype, kPart);
    const Tensor whole = device.empty_like(summed);
    expect("an all-reduce", group.all_reduce(summed), summed, values_of(-1, summed.size()));
    expect("a reduce-scatter", group.reduce_scatter(own(), part), part,
           values_of(-1, kPart, kPart * group.rank()));
    expect("an all-gather", group.all_gather(part, whole), whole, values_of(-1, whole.size()));
    if (group.size() == 1) continue;
    Transfer receiving = group.receive(whole, previous);
    group.send(own(), (group.rank() + 1) % group.size()).wait();
    expect("a message", std::move(receiving), whole, values_of(previous, whole.size()));
  }
}

void try_transfers(int ranks, const GpuModule* gpus, const Job& job) {
  RunConfig config;
  config.layout.devices = ranks;
  config.trainer.gpus = gpus;
  config.trainer.timeout_s = 30;
  job.set_timeout(config.trainer.timeout_s);
  run_ranks(config, require_transfers, {.always_starts_nccl = true}, job);
}

// Returns how many tests have failed.
int examine_this_machine(const GpuSearch& found, Console& console) {
  int failures = 0;
  const auto test = [&](const std::string& name, const std::function<void()>& body) {
    try {
      body();
      console.line("ok      " + name);
    } catch (const std::exception& error) {
      ++failures;
      console.line(fmt::format("FAILED  {}: {}", name, error.what()));
    }
  };
  console.line(fmt::format("CPU     {}, {}, {} bf16 products, {} free", count_of(cpu_cores(), "core"),
                           join(cpu_instruction_sets(), " "), cpu_has_bf16() ? "with" : "without",
                           format_bytes(static_cast<double>(available_host_memory()))));
  test("the CPU's operations", [] { require_operations(make_cpu_backend({.threads = cpu_cores()})); });
  test("transfers between threads", [] { try_transfers(3, nullptr, {}); });
  if (found.module == nullptr) {
    console.line("GPU     none: " + found.why_not);
    return failures;
  }
  const GpuModule& module = *found.module;
  const std::vector<GpuInfo> gpus = module.gpus();
  console.line("GPU     " + module.library_versions());
  for (int gpu = 0; gpu < std::ssize(gpus); ++gpu) {
    test(fmt::format("the operations of GPU {}, {} with {}", gpu, gpus[gpu].name,
                     format_bytes(static_cast<double>(gpus[gpu].bytes))),
         [&] { require_operations(module.make_backend(gpu)); });
  }
  const auto try_attention = [&](bool is_ragged) {
    const std::string refusal = module.try_fused_attention(*module.make_backend(0), is_ragged);
    if (!refusal.empty()) fail("{}", refusal);
  };
  test("cuDNN's attention on batches of one length", [&] { try_attention(false); });
  // cuDNN has no deterministic backward pass for ragged batches on compute capabilities 8 and 12.
  if (const int major = gpus.front().capability_major; major == 8 || major == 12) {
    console.line("        on this GPU, ragged batches take the blocked attention");
  } else {
    test("cuDNN's attention on ragged batches", [&] { try_attention(true); });
  }
  test("a delta net's batched products", [&] {
    const std::string fault =
        module.try_batched_delta(*module.make_backend(0), {DType::BFloat16, 128, 128}, true);
    if (!fault.empty()) fail("{}", fault);
  });
  test("a row's bits in products of any size", [&] {
    const std::string fault =
        module.try_rows_apart(*module.make_backend(0), {DType::BFloat16, 128, 256, 1024});
    if (!fault.empty()) fail("{}", fault);
  });
  const AttentionLoad usual{DType::BFloat16, 4, 2, 64, 1024};
  console.line("        when generating, attention is " +
               module.prepare_paged_attention(*module.make_backend(0), usual, 1, 1));
  console.line("        the experts' products are " +
               module.prepare_experts(*module.make_backend(0), DType::BFloat16));
  test("transfers between ranks that share a GPU",
       [&] { try_transfers(static_cast<int>(gpus.size()) + 1, &module, {}); });
  test("NCCL on one rank", [&] { try_transfers(1, &module, {}); });
  return failures;
}

}  // namespace

Job job_for_doctor() {
  if (Job job = Job::join_launched(); !job.is_alone()) return job;
  set_environment_for_gpu_traffic();
  const GpuModule* module = find_gpus().module;
  const int gpus = module != nullptr ? static_cast<int>(module->gpus().size()) : 0;
  return gpus > 1 ? Job::start(gpus) : Job();
}

// One process cannot abandon a transfer between processes by itself, so a failed transfer ends the job.
void doctor(const Job& job, Console& console) {
  const GpuSearch found = find_gpus();
  const int failures = job.leads() ? examine_this_machine(found, console) : 0;
  job.barrier();
  if (!job.is_alone() && job.transport()) {
    try_transfers(job.size(), nullptr, job);
    console.line(fmt::format("ok      transfers over MPI, between {} processes", job.size()));
  }
  if (!job.is_alone() && found.module != nullptr) {
    try_transfers(job.size(), found.module, job);
    console.line(fmt::format("ok      transfers between the GPUs of {} processes", job.size()));
  }
  if (failures > 0) fail("{} failed", count_of(failures, "test"));
}

}  // namespace braid

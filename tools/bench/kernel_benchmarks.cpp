// Google Benchmark cases for the CPU's kernels and the thread transport's collectives, on GPT-2 124M's
// shapes.
#include <benchmark/benchmark.h>

#include <array>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/device.h"
#include "parallel/comm/threads/thread_transport.h"

namespace braid {
namespace {

constexpr int64_t kTokens = 2048;
constexpr int64_t kWidth = 768;
constexpr int64_t kHeadSize = 64;

struct Bench {
  Bench(benchmark::State& measured, DType type, GemmChoice gemm = GemmChoice::Faster)
      : state(measured), dtype(type), device(make_cpu_backend({.threads = cpu_cores(), .gemm = gemm})) {}

  Tensor random(int64_t rows, int64_t columns, DType type) {
    std::vector<float> values(rows * columns);
    fill_normal({}, {}, 1, values);
    return device.cast(device.upload(values, columns), type);
  }
  Tensor random(int64_t rows, int64_t columns) { return random(rows, columns, dtype); }

  // `unit` is what the operation does `amount` of.
  template <class Operation>
  void time(const Operation& operation, const char* unit, int64_t amount) {
    device.run(operation);
    while (state.KeepRunning()) device.run(operation);
    state.counters[unit] = {static_cast<double>(amount), benchmark::Counter::kIsIterationInvariantRate};
  }

  benchmark::State& state;
  DType dtype;
  Device device;
};

// A linear layer's three products: forward, the input's gradient and the weight's.
void gemm(benchmark::State& state, DType dtype, GemmChoice choice) {
  Bench bench(state, dtype, choice);
  const Tensor in = bench.random(state.range(0), state.range(1));
  const Tensor weight = bench.random(state.range(2), state.range(1));
  const Tensor out = bench.random(state.range(0), state.range(2));
  const std::array<kernel::Gemm, 3> products{
      {{.a = in, .b = weight, .out = out, .transpose_b = true},
       {.a = out, .b = weight, .out = in},
       {.a = out,
        .b = in,
        .out = bench.random(weight.rows(), weight.columns(), DType::Float32),
        .transpose_a = true,
        .accumulate = true}}};
  bench.time(products.at(state.range(3)), "FLOP/s", 2 * in.size() * weight.rows());
}

void attention(benchmark::State& state, DType dtype, bool backward) {
  Bench bench(state, dtype);
  const auto length = static_cast<int32_t>(state.range(0));
  const int64_t rows = round_up(kTokens, length);
  std::vector<int32_t> offsets;
  for (int32_t offset = 0; offset <= rows; offset += length) offsets.push_back(offset);
  const auto heads = [&] { return bench.random(rows, kWidth); };
  const kernel::Attention forward{.query = heads(),
                                  .key = heads(),
                                  .value = heads(),
                                  .segment_offsets = offsets,
                                  .head_size = kHeadSize,
                                  .out = heads(),
                                  .log_sum_exp = bench.random(rows, kWidth / kHeadSize, DType::Float32)};
  const int64_t product = rows * (length + 1) * kWidth;
  if (!backward) return bench.time(forward, "FLOP/s", 2 * product);
  bench.device.run(forward);
  bench.time(kernel::AttentionBackward{forward, heads(), heads(), heads(), heads()}, "FLOP/s", 5 * product);
}

void norm(benchmark::State& state, DType dtype) {
  Bench bench(state, dtype);
  const Tensor in = bench.random(kTokens, kWidth);
  bench.time(kernel::Norm{.epsilon = 1e-5F,
                          .in = in,
                          .weight = bench.random(kWidth, 1),
                          .out = bench.random(kTokens, kWidth),
                          .statistics = bench.random(kTokens, 2, DType::Float32)},
             "B/s", 2 * in.bytes());
}

void gelu(benchmark::State& state, DType dtype) {
  Bench bench(state, dtype);
  const Tensor in = bench.random(kTokens, 4 * kWidth);
  bench.time(kernel::Activation{ActivationKind::GeluTanh, in, bench.random(kTokens, 4 * kWidth)}, "B/s",
             2 * in.bytes());
}

void logit_statistics(benchmark::State& state) {
  Bench bench(state, DType::Float32);
  const Tensor logits = bench.random(512, 50257);
  bench.time(kernel::LogitStatistics{{logits, bench.device.upload(std::vector<int32_t>(512))},
                                     bench.random(512, kernel::LogitStatistics::kColumns)},
             "B/s", logits.bytes());
}

void adamw(benchmark::State& state) {
  Bench bench(state, DType::Float32);
  constexpr int64_t kElements = 1 << 24;
  const auto zeros = [&] { return bench.device.zeros(DType::Float32, kElements); };
  const kernel::Update update{.master = bench.random(kElements, 1),
                              .gradient = bench.random(kElements, 1),
                              .squared_norm = bench.device.zeros(DType::Float32, 1)};
  bench.time(kernel::AdamW{update, zeros(), zeros(), 0.9, 0.99, 1e-8F}, "B/s", 7 * update.master.bytes());
}

// Between two ranks. Rank 0 keeps the time.
void collective(benchmark::State& state,
                Transfer (*start)(Communicator&, const Tensor& whole, const Tensor& part)) {
  run_on_threads({.ranks = 2, .spin = cpu_cores() > 1}, [&](Transport& transport) {
    Device device(make_cpu_backend());
    const auto group = transport.join("all", {0, 1});
    const Tensor whole = device.zeros(DType::Float32, state.range(0));
    const Tensor part = whole.slice_rows(even_part(whole.rows(), 2, group->rank()));
    for (int64_t turn = 0;
         group->rank() == 0 ? state.KeepRunning() : turn < static_cast<int64_t>(state.max_iterations); ++turn)
      start(*group, whole, part).wait();
  });
  state.counters["B/s"] = {static_cast<double>(4 * state.range(0)),
                           benchmark::Counter::kIsIterationInvariantRate};
}

void register_all() {
  const auto add = [](const std::string& name, auto... arguments) {
    return benchmark::RegisterBenchmark(name.c_str(), arguments...)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  };
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    const std::string type = name_of(dtype);
    for (const auto& [name, choice] : {std::pair{"library", GemmChoice::Library}, {"own", GemmChoice::Own}}) {
      if (choice == GemmChoice::Library && dtype != DType::Float32 && !cpu_has_bf16()) continue;
      auto* cases =
          add("gemm/" + type + "/" + name, gemm, dtype, choice)->ArgNames({"tokens", "in", "out", "product"});
      for (const auto [tokens, in, out] : {std::array<int64_t, 3>{kTokens, kWidth, 4 * kWidth},
                                           {kTokens, 4 * kWidth, kWidth},
                                           {512, kWidth, 50257},
                                           {768, 128, 512},
                                           {kTokens, 576, 16}})
        cases->ArgsProduct({{tokens}, {in}, {out}, {0, 1, 2}});
    }
    add("attention/" + type, attention, dtype, false)->Arg(64)->Arg(512)->Arg(5120);
    add("attention_backward/" + type, attention, dtype, true)->Arg(64)->Arg(512)->Arg(5120);
    add("norm/" + type, norm, dtype);
    add("gelu/" + type, gelu, dtype);
  }
  add("logit_statistics", logit_statistics);
  add("adamw", adamw);
  const auto add_collective = [&](const char* name,
                                  Transfer (*start)(Communicator&, const Tensor&, const Tensor&)) {
    add(name, collective, start)->Arg(2)->Arg(kTokens * kWidth / 4)->Arg(1 << 24);
  };
  add_collective("all_reduce",
                 [](auto& group, auto& whole, auto& /*part*/) { return group.all_reduce(whole); });
  add_collective("reduce_scatter",
                 [](auto& group, auto& whole, auto& part) { return group.reduce_scatter(whole, part); });
  add_collective("all_gather",
                 [](auto& group, auto& whole, auto& part) { return group.all_gather(part, whole); });
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) {
  braid::register_all();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
}

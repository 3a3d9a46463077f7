// The parts of adapters and prompt encoders that the comparisons with peft cannot reach, against their
// formulas in double precision.
#include <cmath>
#include <numeric>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "models/peft/methods/dora.h"
#include "models/peft/methods/prompt/encoder.h"
#include "parallel/comm/threads/thread_transport.h"
#include "tests/support/reference.h"

namespace braid::test {
namespace {

using namespace reference;
using Weights = std::map<std::string, Matrix>;

constexpr RandomKey kStep{7};

MicroBatch batch_of(int rows) {
  const Sample sample = Sample::of(std::vector<int32_t>(rows), std::vector<int32_t>(rows));
  return make_micro_batch({&sample, 1}, 0, 1);
}

Weights random_weights(Module& module, PlainStore& store) {
  Weights weights;
  for (Parameter* parameter : module.parameters()) {
    const Matrix values = random_matrix(parameter->rows(), parameter->columns(), weights.size(), 0.5F);
    store.add(*parameter, weights.emplace(parameter->name(), values).first->second);
  }
  return weights;
}

// The output, and by finite differences of `formula`, the gradient of every trainable weight and of the
// input.
void expect_formula(Module& module, Device& device, const MicroBatch& batch, Weights& weights, Matrix& input,
                    const std::function<Matrix()>& formula) {
  Pass pass(device, batch, {.dropout_key = kStep});
  const Variable in{to_tensor(device, input), Gradient::wanted()};
  const Variable output = module.forward(pass, in);
  EXPECT_TRUE(is_near(to_matrix(device, output.value), formula(), 2e-6));

  const Matrix seed = random_matrix(output.value.rows(), output.value.columns(), 99);
  const auto loss = [&] {
    return std::inner_product(seed.values.begin(), seed.values.end(), formula().values.data(), 0.0);
  };
  output.gradient.add(device, to_tensor(device, seed));
  pass.tape().backward(Tape::WeightGradients::AtOnce);
  for (const Parameter* parameter : module.parameters()) {
    if (!is_trainable(parameter)) continue;
    EXPECT_TRUE(is_near(to_matrix(device, *gradient_of(parameter)),
                        finite_differences(weights.at(parameter->name()), loss), 5e-6))
        << parameter->name();
  }
  if (const Tensor gradient = in.gradient.take()) {
    EXPECT_TRUE(is_near(to_matrix(device, gradient), finite_differences(input, loss), 5e-6));
  }
}

void on_one_rank(const std::function<void(Device&, const RankGroups&)>& body) {
  run_on_threads({}, [&](Transport& transport) {
    Device device(make_cpu_backend());
    body(device, RankGroups(transport, {}));
  });
}

TEST(Dora, DropsOutOnlyWhatItChangesAndHoldsTheNormConstant) {
  on_one_rank([](Device& device, const RankGroups& groups) {
    ColumnParallelLinear layer({.outputs = {{"q", 5}, {"v", 4}}, .inputs = 7, .bias = true}, groups);
    for (Parameter* parameter : layer.parameters()) parameter->freeze();
    const peft::LoraTarget target{{{{.name = "v", .inputs = 7, .outputs = 4}, "v", {0, 4}}}, 3, 6};
    const auto [slot, shard] = layer.slots_of<LinearShard>().at(0);
    slot->wrap<peft::DoraLayer>(*shard, peft::LoraSpec{.dropout = 0.3F},
                                std::vector<peft::LayerTarget>{{&target}}, groups);

    PlainStore store(device);
    Weights w = random_weights(layer, store);
    Matrix x = random_matrix(6, 7, 50);
    const MicroBatch batch = batch_of(6);
    const Matrix v = w.at("q.weight").block({5, 9}, {0, 7});
    const auto merged = [&] { return add(v, product(w.at("v.lora_B.weight"), w.at("v.lora_A.weight")), 2); };
    const Matrix squares = product(merged(), merged().transposed());
    Matrix inverse_norms(4, 1);
    for (int row = 0; row < 4; ++row) inverse_norms(row, 0) = 1 / std::sqrt(squares(row, row));

    expect_formula(layer, device, batch, w, x, [&] {
      const Matrix dropped = dropout(x, batch, {0.3F, kStep.derive("v.lora_A.weight")});
      const Matrix adapted = multiply(product(dropped, merged().transposed()),
                                      multiply(inverse_norms, w.at("v.lora_magnitude_vector")));
      const Matrix change = add(adapted, product(dropped, v.transposed()), -1);
      return add(add_to_rows(product(x, w.at("q.weight").transposed()), w.at("q.bias")),
                 side_by_side(Matrix(6, 5), change));
    });
  });
}

Matrix affine(const Weights& w, const std::string& name, const Matrix& in) {
  return add_to_rows(product(in, w.at(name + ".weight").transposed()), w.at(name + ".bias"));
}

// One direction of one layer, as torch.nn.LSTM documents it.
Matrix lstm_states(const Weights& w, const std::string& name, const Matrix& in, bool reverse) {
  const int64_t width = w.at(name + ".state.weight").columns;
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  Matrix states(in.rows, width);
  Matrix state(1, width);
  Matrix cell(1, width);
  for (int64_t turn = 0; turn < in.rows; ++turn) {
    const int64_t row = reverse ? in.rows - 1 - turn : turn;
    const Matrix gates = add(affine(w, name + ".input", in.block({row, row + 1}, {0, in.columns})),
                             affine(w, name + ".state", state));
    for (int64_t j = 0; j < width; ++j) {
      cell(0, j) = sigmoid(gates(0, width + j)) * cell(0, j) +
                   sigmoid(gates(0, j)) * std::tanh(gates(0, 2 * width + j));
      states(row, j) = state(0, j) = sigmoid(gates(0, 3 * width + j)) * std::tanh(cell(0, j));
    }
  }
  return states;
}

void expect_encoder(const prompt::EncoderConfig& config,
                    const std::function<Matrix(const Weights&, Matrix)>& formula) {
  on_one_rank([&](Device& device, const RankGroups& groups) {
    prompt::Encoder encoder("p", 5, 7, config, groups);
    PlainStore store(device);
    Weights w = random_weights(encoder, store);
    Matrix unused(1, 1);
    expect_formula(encoder, device, {}, w, unused, [&] { return formula(w, w.at("p.embedding.weight")); });
  });
}

TEST(PromptEncoders, ComputeWhatNemosDo) {
  using Kind = prompt::EncoderConfig::Kind;
  const auto relu = [](const Matrix& in) { return activation(in, ActivationKind::Relu, false); };
  expect_encoder({Kind::GeluMlp, 3, 6}, [](const Weights& w, const Matrix& in) {
    return affine(w, "p.mlp.1", activation(affine(w, "p.mlp.0", in), ActivationKind::GeluTanh, false));
  });
  expect_encoder({.kind = Kind::Mlp, .layers = 3}, [&](const Weights& w, const Matrix& in) {
    return affine(w, "p.mlp.2", relu(affine(w, "p.mlp.1", relu(affine(w, "p.mlp.0", in)))));
  });
  expect_encoder({.kind = Kind::Lstm, .hidden = 3, .dropout = 0.3F}, [&](const Weights& w, Matrix in) {
    for (const std::string layer : {"p.lstm.0", "p.lstm.1"}) {
      if (layer.ends_with('1')) in = dropout(in, batch_of(5), {0.3F, kStep.derive(layer)});
      in = side_by_side(lstm_states(w, layer + ".forward", in, false),
                        lstm_states(w, layer + ".reverse", in, true));
    }
    return affine(w, "p.mlp.1", relu(affine(w, "p.mlp.0", in)));
  });
}

}  // namespace
}  // namespace braid::test

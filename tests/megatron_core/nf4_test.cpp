// NF4's values, and products with a quantized weight. tests/interop compares the bits with bitsandbytes.
#include "megatron_core/formats/nf4.h"

#include <gtest/gtest.h>

#include "megatron_core/autograd/ops.h"
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/module/fixed_weights.h"

namespace braid::test {
namespace {

Nf4Matrix normal_matrix(int64_t rows, int64_t columns) {
  return quantize_nf4(rows, columns, [](Range band, std::span<float> values) {
    fill_normal({1}, {.row = band.begin}, 1, values);
  });
}

class FourBitWeights final : public WeightSource {
 public:
  explicit FourBitWeights(Nf4Matrix matrix) : matrix_(std::make_shared<Nf4Matrix>(std::move(matrix))) {}

  void read(const ParameterSpec& /*spec*/, const Piece& piece, std::span<float> values) const override {
    matrix_->decode(piece.rows, piece.columns, values);
  }
  EncodedPointer encoded(const std::string& /*name*/) const override { return matrix_; }

 private:
  std::shared_ptr<const Nf4Matrix> matrix_;
};

TEST(FourBits, KeepsZerosAndTheLargestValueOfALoneBlock) {
  const std::vector<float> given{0, -3, 3, 0.5F, 0};
  const Nf4Matrix matrix = quantize_nf4(
      1, 5, [&](Range /*rows*/, std::span<float> values) { std::ranges::copy(given, values.begin()); });
  std::vector<float> values(5);
  matrix.decode({0, 1}, {0, 5}, values);
  EXPECT_EQ(values, (std::vector<float>{0, -3, 3, 3 * 0.16093020141124725F, 0}));
}

TEST(FourBits, AnyPartExpandsToTheBitsOfTheWholeOnEveryInstructionSet) {
  const Nf4Matrix matrix = normal_matrix(300, 203);
  const Nf4Part part{{.rows = 170, .columns = 101, .first = 90 * 203 + 67, .stride = 203}};
  std::vector<float> expected(size_t{160} * 90);
  matrix.decode({97, 257}, {72, 162}, expected);
  for (const std::string& instruction_set : cpu_instruction_sets()) {
    Device device(make_cpu_backend({.instruction_set = instruction_set}));
    const Tensor out = device.empty(DType::Float32, 160, 90);
    const kernel::EncodedRows encoded{device.upload(matrix.pack(part)), part, 7};
    device.run(kernel::ExpandRows{encoded, out, 5});
    EXPECT_EQ(device.download(out), expected) << instruction_set;
  }
}

TEST(FourBits, ALargeWeightIsMultipliedInBandsWithTheBitsOfTheWhole) {
  constexpr int64_t kOutputs = 4200, kInputs = 4001;
  const FourBitWeights source(normal_matrix(kOutputs, kInputs));
  const auto compute = [&](bool is_quantized) {
    Device device(make_cpu_backend({.gemm = GemmChoice::Own}));
    Parameter weight({.segments = {{"weight", kOutputs}}, .columns = kInputs, .trainable = false}, {});
    Parameter bias({.segments = {{"bias", kOutputs}}, .is_vector = true}, {});
    if (is_quantized) weight.set_format(nf4_format(true), {{kOutputs, kInputs, 0, kInputs}});
    const FixedWeights storage({&weight, &bias}, source, device);
    const MicroBatch nothing;
    Pass pass(device, nothing, {});
    const Variable input{device.upload(read_piece(source, {"", {0, 2}, {0, kInputs}}), kInputs),
                         Gradient::wanted()};
    const Variable output = ops::linear(pass, input, {&weight, &bias});
    output.gradient.add(device, output.value);
    pass.tape().backward(Tape::WeightGradients::AtOnce);
    EXPECT_EQ(device.pool().usage().peak < 4 * kOutputs * kInputs, is_quantized);
    return std::pair(device.download(output.value), device.download(input.gradient.take()));
  };
  EXPECT_TRUE(compute(true) == compute(false));
}

}  // namespace
}  // namespace braid::test

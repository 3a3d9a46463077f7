// What `generate` samples from a model whose logits are known, and are the same at every position.
#include <array>
#include <cmath>

#include "megatron_core/support/text.h"
#include "models/hf/model_writer.h"
#include "models/outline.h"
#include "tests/support/helpers.h"
#include "training/answering/generate.h"

namespace braid::test {
namespace {

class SampledLetters : public testing::Test {
 protected:
  // The last norm has no gain, so its bias is the output layer's input. That picks the first column of the
  // embedding, which has the logits.
  SampledLetters() {
    constexpr int64_t kWidth = 8;
    const hf::StoredModel stored = hf::read_config(
        folder.write("config.json",
                     R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 8, "n_head": 1, "vocab_size": 257})"),
        built_in_families());
    hf::ModelWriter writer(folder / "model", stored, *byte_tokenizer(), {StoredType::Float32});
    const std::map<int64_t, float> probabilities{{'a', 0.2F}, {'b', 0.4F}, {'c', 0.1F}, {'d', 0.3F}};
    for (const LogicalTensor& tensor : outline_of(stored.model).tensors) {
      std::vector<float> values(tensor.whole().size());
      if (tensor.name.ends_with("bias") && tensor.name.find("layers") == std::string::npos) values[0] = 1;
      for (int64_t token = 0; std::ssize(values) == 257 * kWidth && token < 257; ++token)
        values[token * kWidth] = probabilities.contains(token) ? std::log(probabilities.at(token)) : -99;
      writer.write(tensor.whole(), values);
    }
    writer.finish();
  }

  // Of the letters a to d, after the prompt "b".
  void expect_frequencies(GenerationChoices choices, std::array<double, 4> expected) const {
    constexpr int kDraws = 20'000;
    choices.most_tokens = 1;
    std::array<double, 4> found{};
    const auto count = [&](std::string_view line) {
      found.at(Json::parse(line)["prediction"].get<std::string>().at(0) - 'a') += 1.0 / kDraws;
    };
    Job job;
    generate({.sources = {folder / "model"}, .choices = choices, .prompt = {"b"}, .samples = kDraws}, job,
             count, silent_console());
    for (size_t token = 0; token < found.size(); ++token)
      EXPECT_NEAR(found[token], expected[token], expected[token] == 0 ? 0 : 0.012);
  }

  TemporaryFolder folder;
};

TEST_F(SampledLetters, HaveTheDistributionThatTheSettingsDescribe) {
  expect_frequencies({}, {0, 1, 0, 0});
  expect_frequencies({.temperature = 1}, {0.2, 0.4, 0.1, 0.3});
  expect_frequencies({.temperature = 0.5}, {4.0 / 30, 16.0 / 30, 1.0 / 30, 9.0 / 30});
  expect_frequencies({.top_k = 2}, {0, 4.0 / 7, 0, 3.0 / 7});
  expect_frequencies({.top_p = 0.75}, {2.0 / 9, 4.0 / 9, 0, 3.0 / 9});
  expect_frequencies({.top_p = 0.75, .top_k = 3}, {0, 4.0 / 7, 0, 3.0 / 7});
  expect_frequencies({.min_p = 0.4}, {2.0 / 9, 4.0 / 9, 0, 3.0 / 9});
  // The logit of "b" is negative, so a penalty of 2 squares its probability.
  expect_frequencies({.temperature = 1, .repetition_penalty = 2},
                     {20.0 / 76, 16.0 / 76, 10.0 / 76, 30.0 / 76});
}

}  // namespace
}  // namespace braid::test

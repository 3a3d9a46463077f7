// braid's promise, on drawn models, methods, batches and layouts. BRAID_CASES says how many, over all four
// tests.
#include <gtest/gtest.h>

#include "tests/support/drawn_configs.h"
#include "tests/support/helpers.h"
#include "tests/support/seeds.h"
#include "tests/support/tiny_run.h"

namespace braid::test {
namespace {

// A rare drawn model magnifies its gradients past the range in which exact mode promises equal bits. It must
// then agree as an ordinary run does.
bool verifies_drawn_configs(int quarter, const RankHooks& hooks, bool exact = false) {
  const int64_t cases = even_part(number_in_environment("BRAID_CASES", 200), 4, quarter).size();
  int64_t past_range = 0;
  return holds_for_drawn(
      cases, quarter, [&] { return draw_config(exact); },
      [&](std::vector<std::string> overrides) {
        try {
          verify(tiny_run(overrides), {.steps = 2, .hooks = hooks}, silent_console());
        } catch (const LeftExactRange&) {
          if (++past_range > 1 + cases / 16) throw;
          overrides.emplace_back("trainer.exact=false");
          verify(tiny_run(overrides), {.steps = 2, .hooks = hooks}, silent_console());
        }
      });
}

TEST(AnyLayout, ComputesWhatOneRankComputes) { EXPECT_TRUE(verifies_drawn_configs(0, {})); }

TEST(AnyLayout, DoesSoOnTheTestBackendAndTransport) {
  EXPECT_TRUE(verifies_drawn_configs(1, strict_hooks()));
}

// In exact mode, `verify` demands equal bits of the losses, gradients, norms, weights and moments.
TEST(AnyExactLayout, HasTheBitsOfOneRank) { EXPECT_TRUE(verifies_drawn_configs(2, {}, true)); }

TEST(AnyExactLayout, HasThemOnTheTestBackendAndTransport) {
  EXPECT_TRUE(verifies_drawn_configs(3, strict_hooks(), true));
}

TEST(AnyExactLayout, SumsDorasNormsOverTheRanksThatShareAnExpert) {
  EXPECT_TRUE(verifies(
      layout(2, 1, 1,
             {"trainer.exact=true",
              "model={num_moe_experts: 4, expert_model_parallel_size: 2, expert_tensor_parallel_size: 1}",
              "model.peft={peft_scheme: lora, lora_tuning: {target_modules: [all], use_dora: true, "
              "dora_on_experts: true}}"})));
}

}  // namespace
}  // namespace braid::test

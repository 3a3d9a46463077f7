// braid's promise, on drawn models, methods, batches and layouts. Set RC_PARAMS for other seeds or more
// cases.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"
#include "tests/support/drawn_configs.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"

namespace braid::test {
namespace {

// Two tests draw the same configs. A last draw says which of the two verifies each.
bool holds_for_drawn_configs(const RankHooks& hooks, int half, bool exact = false) {
  setenv("RC_PARAMS", "seed=1 max_success=200 noshrink=1", 0);
  return rc::check([&] {
    const std::vector<std::string> overrides = draw_config(exact);
    if (*rc::gen::element(0, 1) != half) return;
    RC_LOG() << join(overrides, " ") << "\n";
    verify(tiny_run(overrides), {.steps = 2, .hooks = hooks}, silent_console());
  });
}

TEST(AnyLayout, ComputesWhatOneRankComputes) { EXPECT_TRUE(holds_for_drawn_configs({}, 0)); }

TEST(AnyLayout, DoesSoOnTheTestBackendAndTransport) {
  EXPECT_TRUE(holds_for_drawn_configs(strict_hooks(), 1));
}

// In exact mode, `verify` demands equal bits of the losses, gradients, norms, weights and moments.
TEST(AnyExactLayout, HasTheBitsOfOneRank) { EXPECT_TRUE(holds_for_drawn_configs({}, 0, true)); }

TEST(AnyExactLayout, HasThemOnTheTestBackendAndTransport) {
  EXPECT_TRUE(holds_for_drawn_configs(strict_hooks(), 1, true));
}

}  // namespace
}  // namespace braid::test

// What braid 0.1 wrote to final/ must open in every later version. tests/released/README.md says how it was
// made.
#include <filesystem>

#include "tests/support/program.h"

namespace braid::test {
namespace {

class ReleasedFinal : public ProgramTest, public testing::WithParamInterface<std::string> {};

TEST_P(ReleasedFinal, GivesTheLossThatItsOwnVersionReported) {
  std::filesystem::copy(source_path("tests/released/finals"), folder.path(),
                        std::filesystem::copy_options::recursive);
  // The adapters name their base as "base", which is this folder.
  std::filesystem::copy(folder / "runs/braid_gpt/final", folder / "base");
  if (GetParam() == "own_model") program = example_path();
  const Outcome outcome = braid("eval " + GetParam() + ".yaml");
  EXPECT_TRUE(mentions(outcome.out, {"evaluating the run's final"}));
  EXPECT_NEAR(report_of(outcome)["val_loss"].get<double>(),
              load_json(folder / "losses.json")[GetParam()].get<double>(), 1e-5);
  EXPECT_TRUE(succeeds("generate --prompt 1 --max-new-tokens 3 runs/" + GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Each, ReleasedFinal,
                         testing::Values("braid_gpt", "lora", "bottleneck", "prompt_table", "own_model"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace braid::test

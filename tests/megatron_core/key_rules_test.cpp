// A key's own rules: whether it may change on a resume, and when it has no effect.
#include "megatron_core/config/changes.h"
#include "megatron_core/config/yaml.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using config::OnResume;

class KeyRules : public testing::Test {
 protected:
  KeyRules() {
    const config::Section model = config::Section(schema, "model").on_resume(OnResume::SameModel);
    const config::Section windowed = model.unused_if([this] { return window == 0; }, "there is no window");
    model.key("window", window, "");
    windowed.section("cache")
        .key("stride", stride, "")
        .unused_if([this] { return stride > 8; }, "it is too long");
    model.key("threads", threads, "").on_resume(OnResume::Free);
    model.key("rule", rule, "").on_resume(OnResume::SameOptimizer).compared_by([](const std::string& text) {
      return text.substr(text.find('_') + 1);
    });
  }

  void read(const std::string& model) { schema.read(config::parse_yaml("model: " + model, "run.yaml")); }
  config::Changes changes_since(const std::string& model) const {
    return config::changes_since(config::parse_yaml("model: " + model, ""), config::resolved_keys(schema));
  }

  config::Schema schema;
  int64_t window = 0;
  int64_t stride = 1;
  int64_t threads = 1;
  std::string rule = "adamw";
};

TEST_F(KeyRules, AKeyThatAnOlderRunLacksWasAtItsDefault) {
  read("{window: 512}");
  EXPECT_EQ(changes_since("{}"),
            (config::Changes{{OnResume::SameModel, "\n  model.window was 0, and is now 512"}}));
  EXPECT_TRUE(changes_since("{window: 512}").empty());
}

TEST_F(KeyRules, AValueThatTheUserDidNotSetIsNoChangeFromAnOlderRun) {
  window = 4096;  // as a restored model sets it
  EXPECT_TRUE(changes_since("{}").empty());
  EXPECT_TRUE(changes_since("{window: 0}").contains(OnResume::SameModel));
}

TEST_F(KeyRules, OnlyFreeKeysAndOtherSpellingsChangeInSilence) {
  read("{threads: 4, rule: fused_adamw}");
  EXPECT_TRUE(changes_since("{threads: 2, rule: adamw}").empty());
  EXPECT_TRUE(changes_since("{rule: muon}").contains(OnResume::SameOptimizer));
}

TEST_F(KeyRules, ANumberTakesOneSign) {
  EXPECT_TRUE(refuses([&] { read("{window: +-5}"); }, {"model.window is '+-5'"}));
}

TEST_F(KeyRules, NoKeyIsFreeByItsPlace) {
  schema.require_resume_rules();
  const config::Section trainer(schema, "trainer");
  EXPECT_TRUE(fails([&] { trainer.on_resume(OnResume::Free); }, {"only a key"}));
  trainer.key("exact", threads, "");
  EXPECT_TRUE(fails([&] { schema.require_resume_rules(); }, {"trainer.exact", "on_resume"}));
}

TEST_F(KeyRules, AChangedKeyGetsTheFirstReasonThatHolds) {
  using Notes = std::vector<std::string>;
  EXPECT_EQ(schema.unused_notes(), Notes{});
  read("{cache: {stride: 9}}");
  EXPECT_EQ(schema.unused_notes(), Notes{"model.cache.stride has no effect: there is no window"});
  window = 16;
  EXPECT_EQ(schema.unused_notes(), Notes{"model.cache.stride has no effect: it is too long"});
  stride = 2;
  EXPECT_EQ(schema.unused_notes(), Notes{});
}

}  // namespace
}  // namespace braid::test

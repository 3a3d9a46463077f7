// An adapter knows its base by the base's contents, and what `export` writes holds what it was given.
#include "tests/support/tuning_program.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;

class AdaptersBaseTest : public TuningTest {
 protected:
  // Puts other weights of the same shapes at the base's path, and keeps the earlier ones as `moved`.
  void replace_base() {
    ASSERT_TRUE(succeeds("train base.yaml name=other model.seed=5"));
    fs::rename(folder / "runs/base/final", folder / "moved");
    fs::copy(folder / "runs/other/final", folder / "runs/base/final");
  }

  void expect_refused_everywhere(const std::string& reason) const {
    const std::vector<std::string> parts{"another base model", reason};
    EXPECT_TRUE(is_refused("generate runs/tune --prompt sun", parts));
    EXPECT_TRUE(is_refused("export runs/tune --merge --out merged", parts));
    EXPECT_TRUE(is_refused("eval tune.yaml" + lora, parts));
    EXPECT_TRUE(is_refused("train tune.yaml name=on model.peft.restore_from_path=runs/tune", parts));
    EXPECT_FALSE(path_exists(folder / "merged"));
  }

  const std::string lora = " model.peft.peft_scheme=lora";
};

TEST_F(AdaptersBaseTest, AReplacedBaseIsRefusedUntilTheUserNamesIt) {
  make_base();
  ASSERT_TRUE(succeeds("train tune.yaml" + lora));
  ASSERT_TRUE(succeeds("train tune.yaml name=prompt model.peft.peft_scheme=prompt"));
  ASSERT_TRUE(succeeds("export runs/tune/checkpoints/step-00000005 --out of-checkpoint"));
  replace_base();
  expect_refused_everywhere("its weights differ");
  ASSERT_TRUE(succeeds("export runs/tune --out copy"));
  for (const std::string adapter : {"copy", "of-checkpoint", "runs/prompt"})
    EXPECT_TRUE(is_refused("generate " + adapter + " --prompt sun", {"another base model"}));

  const Outcome moved = braid("eval tune.yaml model.restore_from_path=moved" + lora);
  EXPECT_NEAR(report_of(moved)["val_loss"].get<double>(), metric("tune", "val_loss").back(), 2e-5);
  EXPECT_FALSE(mentions(moved.out, {"was made for"}));
  EXPECT_TRUE(mentions(braid("export runs/base/final --adapter runs/tune --merge --out merged").out,
                       {"was made for another base", "the model is in"}));
  ASSERT_TRUE(succeeds("export runs/base/final --adapter runs/tune --out rebound"));
  EXPECT_TRUE(succeeds("train tune.yaml name=on model.peft.restore_from_path=rebound"));
}

TEST_F(AdaptersBaseTest, TheBasesConfigCountsByItsMeaning) {
  make_base(kLlama);
  ASSERT_TRUE(succeeds("train tune.yaml" + lora));
  Json config = load_json(folder / "runs/base/final/config.json");
  config["transformers_version"] = "9.9";
  save_json(folder / "runs/base/final/config.json", config);
  EXPECT_TRUE(succeeds("export runs/tune --merge --out same"));
  config["rms_norm_eps"] = 0.5;
  save_json(folder / "runs/base/final/config.json", config);
  expect_refused_everywhere("rms_norm_eps");
}

TEST_F(AdaptersBaseTest, AnAdapterWithoutARecordIsCheckedByItsRunFolder) {
  make_base();
  ASSERT_TRUE(succeeds("train tune.yaml" + lora));
  fs::remove(folder / "runs/tune/final/base_model.json");
  fs::copy(folder / "runs/tune/final", folder / "alone");
  EXPECT_TRUE(succeeds("export runs/tune --merge --out same"));
  replace_base();
  expect_refused_everywhere("its weights differ");
  fs::remove(folder / "runs/tune/fingerprints.json");
  expect_refused_everywhere("its weights differ");
  EXPECT_TRUE(succeeds("export alone --merge --out unknown"));
}

TEST_F(AdaptersBaseTest, AHubBaseIsTakenAtTheAdaptersCommit) {
  make_base();
  ASSERT_TRUE(succeeds("train base.yaml name=other model.seed=5"));
  const std::string first(40, 'a'), second(40, 'b'), cache = "hub/models--org--model/";
  folder.write(cache + "refs/main", first);
  make_folders(folder / (cache + "snapshots"));
  fs::copy(folder / "runs/base/final", folder / (cache + "snapshots/" + first));
  fs::copy(folder / "runs/other/final", folder / (cache + "snapshots/" + second));
  const auto offline = [&](const std::string& arguments) {
    return braid(arguments, "HF_HUB_CACHE=hub HF_HUB_OFFLINE=1");
  };
  const std::string config = "tune.yaml model.restore_from_path=org/model";
  ASSERT_EQ(offline("train " + config + lora).status, 0);
  EXPECT_EQ(stored("runs/tune").base_name(), "org/model@" + first);

  folder.write(cache + "refs/main", second);
  ASSERT_EQ(offline("export runs/tune --merge --out merged").status, 0);
  ASSERT_EQ(offline("export org/model --adapter runs/tune --merge --out named").status, 0);
  for (const std::string& source : {config + lora, config + " name=on model.peft.restore_from_path=runs/tune",
                                    std::string("tune.yaml name=on model.restore_from_path=merged"),
                                    std::string("tune.yaml name=on model.restore_from_path=named")})
    EXPECT_NEAR(report_of(offline("eval " + source))["val_loss"].get<double>(),
                metric("tune", "val_loss").back(), 2e-5)
        << source;
}

TEST_F(AdaptersBaseTest, AContextThatPeftWouldMissGoesIntoACopyOfTheBase) {
  make_base(kLlama);
  EXPECT_TRUE(is_refused("train tune.yaml model.rotary_base=50" + lora,
                         {"braid export runs/base/final --context '{\"rotary_base\":50"}));
  EXPECT_TRUE(succeeds("train tune.yaml name=longer model.max_position_embeddings=99" + lora));
  ASSERT_TRUE(succeeds("export runs/base/final --context '{rotary_base: 50}' --out copy"));
  EXPECT_EQ(loss_of("model.restore_from_path=copy"), loss_of("model.rotary_base=50"));
  EXPECT_TRUE(is_refused("export runs/base/final --context '{num_layers: 1}' --out fewer", {"num_layers"}));

  // Release 0.1 wrote the overrides beside the adapter.
  ASSERT_TRUE(succeeds("train tune.yaml model.restore_from_path=copy" + lora));
  fs::copy(folder / "runs/tune/final", folder / "released");
  fs::remove(folder / "released/base_model.json");
  folder.write("released/context_overrides.json", R"({"rotary_base": 50})");
  EXPECT_NEAR(loss_of("name=on model.peft.restore_from_path=released"), metric("tune", "val_loss").back(),
              2e-5);
}

TEST_F(AdaptersBaseTest, ExportWritesNoInfinityAndReplacesNothing) {
  make_base(" model.init_method_std=50000 model.optim.lr=0");
  EXPECT_TRUE(is_refused("export runs/base --dtype fp16 --out half", {"infinite in fp16", "bf16"}));
  EXPECT_FALSE(path_exists(folder / "half"));
  EXPECT_TRUE(succeeds("export runs/base --dtype bf16 --out half"));
  fs::create_symlink("nowhere", folder / "link");
  for (const std::string taken : {"half", "tune.yaml", "tune.yaml/", "link", "."})
    EXPECT_TRUE(is_refused("export runs/base --out " + taken, {"overwrites nothing"}));
}

TEST_F(AdaptersBaseTest, DoraOnAMixtureLeavesOutTheRoutedExpertsByDefault) {
  make_base(kLlama + std::string(" model.num_moe_experts=4"));
  ASSERT_TRUE(succeeds("train tune.yaml" + lora));
  EXPECT_TRUE(mentions(stored("runs/tune").config.dump(), {"o_proj", "experts.down_proj"}));
  ASSERT_TRUE(succeeds("train tune.yaml name=dora model.peft.lora_tuning.use_dora=true" + lora));
  EXPECT_TRUE(mentions(read_bytes(folder / "runs/dora/config.yaml"), {"all_but_routed_experts"}));
}

}  // namespace
}  // namespace braid::test

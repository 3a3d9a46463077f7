// The seam for model families, tried with one that braid lacks. All that it takes is this file's two classes.
#include "megatron_core/io/safetensors.h"
#include "models/blocks/attention.h"
#include "models/blocks/decoder_model.h"
#include "models/blocks/mlp.h"
#include "models/families/llama_config.h"
#include "models/families/own.h"
#include "models/hf/model_writer.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"
#include "training/answering/generate.h"
#include "training/saving/export.h"
#include "training/trainer.h"

namespace braid::test {
namespace {

// Its config.json says from which layer on the norms come last, and its files stack the gate and up
// projections.
class PostNormFamily final : public families::DecoderFamily {
 public:
  PostNormFamily() : DecoderFamily("post_norm", "PostNormForCausalLM") {}

  void read(const Json& file, Model& model) const override {
    families::read_llama_config(file, {}, model.config);
    model.family_settings = families::read_size(file, "first_post_norm_layer", 0);
  }
  Json write(const Model& model) const override {
    Json file = families::write_llama_config(model.config);
    file["first_post_norm_layer"] = std::any_cast<int64_t>(model.family_settings);
    return file;
  }
  TensorNames tensor_names() const override {
    return {.renamings = {{"gate_proj", "both_proj"}, {"up_proj", "both_proj"}}};
  }
  LayerRecipe layer(const Model& model, int64_t index) const override {
    const MakeBlock attention = block<SelfAttention>("self_attn"), mlp = block<Mlp>("mlp");
    if (index < std::any_cast<int64_t>(model.family_settings))
      return {{"input_layernorm", attention}, {"post_attention_layernorm", mlp}};
    return {{"", attention, "first_norm"}, {"", mlp, "second_norm"}};
  }
};

class NewFamily : public testing::Test {
 protected:
  NewFamily() {
    known.insert(known.begin(), &family);
    const hf::StoredModel stored = hf::read_config(folder.write("config.json", R"({"model_type": "post_norm",
        "first_post_norm_layer": 1, "num_hidden_layers": 3, "hidden_size": 16, "num_attention_heads": 2,
        "intermediate_size": 21, "vocab_size": 257, "tie_word_embeddings": true})"),
                                                   known);
    hf::ModelWriter writer(folder / "base", stored, *byte_tokenizer(), {StoredType::Float32});
    for (const LogicalTensor& tensor : outline_of(stored.model).tensors) {
      std::vector<float> values(tensor.whole().size());
      RandomWeights(1).read({.initializer = {.deviation = 0.3F}}, tensor.whole(), values);
      writer.write(tensor.whole(), values);
    }
    writer.finish();
    folder.write("examples.jsonl", times(8, R"({"input": "one", "output": "two"})"
                                            "\n"));
  }

  braid::Run run_with(const std::string& tuning) const {
    Settings settings(std::nullopt,
                      layout(2, 1, 2,
                             {"trainer.precision=32", "trainer.max_steps=3", "model.sequence_parallel=true",
                              "model.global_batch_size=2", "model.optim.lr=0.05",
                              "model.restore_from_path=" + folder / "base",
                              "model.data.train_ds=" + folder / "examples.jsonl",
                              "exp_manager.explicit_log_dir=" + folder / "run", "model.peft=" + tuning}),
                      known);
    return prepare_run(settings, silent_console());
  }

  std::string generated(const std::string& model) const {
    std::string text;
    Job job;
    generate(
        {.sources = {.model = folder / model, .families = known},
         .choices = {.most_tokens = 12},
         .prompt = {"one"}},
        job, [&](std::string_view more) { text += more; }, silent_console());
    return text;
  }

  PostNormFamily family;
  Families known = built_in_families();
  TemporaryFolder folder;
};

TEST_F(NewFamily, TakesEveryMethodInAnyLayout) {
  for (const auto& scheme : peft::all_schemes()) {
    const std::string tuning =
        fmt::format("{{peft_scheme: {}, selective_tuning: {{tunable_base_param_names: [second_norm]}}}}",
                    scheme->traits.name);
    EXPECT_NO_THROW(verify(run_with(tuning), {.steps = 2}, silent_console())) << tuning;
  }
}

TEST_F(NewFamily, TrainsGeneratesAndExportsUnderItsOwnNames) {
  train(run_with("{peft_scheme: lora, lora_tuning: {target_modules: [both_proj, lm_head]}}"), {},
        silent_console());
  export_model({.sources = {folder / "run"}, .folder = folder / "merged", .merge = true, .families = known},
               silent_console());

  const Json config = load_json(folder / "merged/config.json");
  EXPECT_EQ(config["model_type"], "post_norm");
  EXPECT_EQ(config["tie_word_embeddings"], false);
  const SafetensorsReader weights(folder / "merged/model.safetensors");
  EXPECT_EQ(weights.tensors().at("model.layers.1.mlp.both_proj.weight").shape,
            (std::vector<int64_t>{42, 16}));
  EXPECT_FALSE(weights.tensors().contains("model.layers.0.first_norm.weight"));
  EXPECT_EQ(generated("merged"), generated("run"));
  EXPECT_NE(generated("merged"), generated("base"));
}

TEST(OwnFamily, SendsWhatItsLayersCarryToTheNextStage) {
  struct Carrying final : DecoderModel {
    using DecoderModel::DecoderModel;
    std::vector<Carried> carried(int64_t layer) const override { return {{"early", 2 * layer}}; }
  };
  const braid::Run run = tiny_run({});
  const OwnModel own{
      .name = "carrying", .make = [&](const ModelSettings& /*settings*/, const RankGroups& groups) {
        return std::make_unique<Carrying>(run.config.model.config, groups, std::vector<LayerRecipe>());
      }};
  with_engines(run, [&](Engine& /*engine*/, const RankContext& context) {
    const auto carried = families::own(own)->make(run.config.model, context.groups)->carried(3);
    ASSERT_EQ(carried.size(), 1);
    EXPECT_EQ(carried.front().width, 6);
  });
}

TEST(OwnFamily, NeedsRolesForMethodsThatChooseTheirOwnTargets) {
  struct Unnamed final : Module {
    explicit Unnamed(const RankGroups& groups) {
      add_child<ResidentLinear>(LinearShape{.outputs = {{"mix", 8}}, .inputs = 8}, groups);
    }
    Variable forward(Pass& /*pass*/, const Variable& input) override { return input; }
  };
  struct Layers final : DecoderModel {
    using DecoderModel::DecoderModel;
    std::unique_ptr<Module> layer(int64_t /*index*/) override { return std::make_unique<Unnamed>(groups()); }
  };
  Model model = tiny_run({"model.num_layers=1"}).config.model;
  const OwnModel own{.name = "unnamed",
                     .make = [&](const ModelSettings& /*settings*/, const RankGroups& groups) {
                       return std::make_unique<Layers>(model.config, groups, std::vector<LayerRecipe>());
                     }};
  const auto family = families::own(own);
  model.family = family.get();
  for (const char* scheme : {"ia3", "adapter"})
    EXPECT_TRUE(
        refuses([&] { TuningConfig().find(scheme)->make(peft::BaseModel("", model), nullptr); }, {"roles"}))
        << scheme;
}

TEST(Gemma4, NamesAKeyOfPerLayerConfigThatIsNoLayer) {
  const TemporaryFolder folder;
  for (const std::string key : {"first", "-1", "2"}) {
    const Json file{{"model_type", "gemma4_text"},
                    {"num_hidden_layers", 2},
                    {"per_layer_config", Json::object({{key, Json::object()}})}};
    folder.write("config.json", file.dump());
    EXPECT_TRUE(refuses([&] { hf::read_config(folder / "config.json", built_in_families()); },
                        {"config.json", "per_layer_config has '" + key + "'"}));
  }
}

}  // namespace
}  // namespace braid::test

// A setting takes effect or is refused: braid's own keys, and those of a config.json.
#include <cmath>

#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class SettingsInEffect : public TinyProgramTest {
 protected:
  SettingsInEffect() {
    folder.write("short.yaml", R"(trainer: {precision: 32, max_steps: 2}
model:
  encoder_seq_length: 16
  global_batch_size: 4
  data: {data_prefix: text.txt}
)");
  }

  // Writes a config.json of Llama's, with these changes.
  void describe(const Json& changes) const {
    Json file{{"model_type", "llama"},    {"num_hidden_layers", 2},        {"hidden_size", 32},
              {"num_attention_heads", 4}, {"num_key_value_heads", 4},      {"intermediate_size", 32},
              {"vocab_size", 257},        {"max_position_embeddings", 64}, {"rope_theta", 500.0}};
    file.update(changes);
    folder.write("model.json", file.dump());
  }

  void make_base(const Json& changes = Json::object()) const {
    describe(changes);
    ASSERT_TRUE(succeeds(kFromConfig + "name=base"));
  }

  Json saved_config(const std::string& run) const {
    return load_json(folder / ("runs/" + run + "/final/config.json"));
  }
  testing::AssertionResult run_has(const std::string& run, const std::vector<std::string>& lines) const {
    return mentions(read_bytes(folder / ("runs/" + run + "/config.yaml")), lines);
  }

  inline static const std::string kFromConfig = "train short.yaml model.architecture_from_path=model.json ";
  inline static const std::string kRestoring = "short.yaml model.restore_from_path=runs/base/final ";
};

TEST_F(SettingsInEffect, AnOverrideAppliesAlsoAtBraidsDefault) {
  make_base({{"rope_scaling", {{"type", "linear"}, {"factor", 2.0}}}});
  ASSERT_TRUE(succeeds("train " + kRestoring +
                       "name=a model.rotary_base=10000 model.seq_len_interpolation_factor=1"));
  EXPECT_EQ(saved_config("a")["rope_theta"], 10000);
  EXPECT_FALSE(saved_config("a").contains("rope_scaling"));
  ASSERT_TRUE(succeeds("train runs/a/config.yaml name=b"));
  EXPECT_EQ(metric("b", "loss"), metric("a", "loss"));
}

TEST_F(SettingsInEffect, AKeyThatDescribesAnotherArchitectureIsRefused) {
  make_base();
  for (const std::string key :
       {"num_layers=1", "num_layers=12", "num_moe_experts=4", "bias=true", "normalization=layernorm",
        "max_position_embeddings=32", "position_embedding_type=learned_absolute", "no_rope_freq=2",
        "moe_layer_freq=[1,1,1]"}) {
    const std::string name = "model." + key.substr(0, key.find('='));
    EXPECT_TRUE(is_refused(fmt::format("plan {}model.{}", kRestoring, key), {name + " = ", "the model has"}))
        << key;
    EXPECT_TRUE(is_refused(fmt::format("{}model.{}", kFromConfig, key), {name + " = ", "edit a copy"}))
        << key;
  }
}

TEST_F(SettingsInEffect, AKeyMaySpellTheModelsSettingInAnotherWay) {
  make_base({{"model_type", "qwen3_moe"},
             {"num_experts", 4},
             {"num_experts_per_tok", 2},
             {"moe_intermediate_size", 16},
             {"norm_topk_prob", true}});
  EXPECT_TRUE(succeeds("plan " + kRestoring +
                       "'model={num_layers: 2, activation: fast-swiglu, moe_layer_freq: 1, bias: false, "
                       "mlp_bias: false, window_size: [-1, 0], rotary_base: 5e2, kv_channels: auto, "
                       "rotary_attention_factor: 1}'"));
}

TEST_F(SettingsInEffect, AMethodsSectionNeedsItsScheme) {
  make_base();
  for (const std::string key :
       {"lora_tuning.adapter_dim=32", "adapter_tuning.adapter_dim=4", "ia3_tuning.layer_selection=[1]",
        "prompt_tuning.virtual_tokens=3", "modules_to_save=[norm]"})
    EXPECT_TRUE(is_refused(fmt::format("plan {}model.peft.{}", kRestoring, key),
                           {"no effect", "Set model.peft.peft_scheme"}))
        << key;

  folder.write("sections.yaml", R"(model:
  restore_from_path: runs/base/final
  peft: {peft_scheme: null, lora_tuning: {adapter_dim: 4}, adapter_tuning: {adapter_dim: 4}}
)");
  EXPECT_TRUE(succeeds("plan sections.yaml"));
  EXPECT_TRUE(succeeds("plan sections.yaml model.peft.peft_scheme=lora"));
  EXPECT_TRUE(
      is_refused("plan sections.yaml model.peft.lora_tuning.alpha=8", {"alpha would have no effect"}));
  EXPECT_TRUE(is_refused("plan sections.yaml '~model.peft.peft_scheme'",
                         {"sections.yaml:3", "lora_tuning.adapter_dim"}));
}

TEST_F(SettingsInEffect, ARestoredAdapterTakesOnlyItsOwnSettings) {
  make_base();
  const std::string lora =
      "'model.peft={peft_scheme: lora, lora_tuning: {adapter_dim: 4, target_modules: [mlp]}}' ";
  ASSERT_TRUE(succeeds("train " + kRestoring + lora + "name=lora"));
  const std::string again = "plan " + kRestoring + lora + "model.peft.restore_from_path=runs/lora/final ";
  EXPECT_TRUE(succeeds(again));
  for (const std::string key : {"adapter_dim=8", "alpha=16", "use_dora=true", "target_modules=[attention]"})
    EXPECT_TRUE(
        is_refused(fmt::format("{}model.peft.lora_tuning.{}", again, key), {"the restored adapter has"}))
        << key;
}

TEST_F(SettingsInEffect, ASettingOfAFeatureThatIsOffIsRefused) {
  for (const std::string key :
       {"model.rotary_base=5", "model.optim.momentum=0.9", "model.optim.muon_momentum=0.5",
        "model.dpo.beta=0.1", "model.moe_router_topk=1", "model.optim.sched.decay_steps=3",
        "model.yarn_beta_fast=4", "model.data.chat_template=x",
        "exp_manager.early_stopping_callback_params.patience=1", "model.peft.quantize_base=true"})
    EXPECT_TRUE(is_refused("plan tiny.yaml " + key, {key.substr(0, key.find('=')) + " would have no effect"}))
        << key;
}

TEST_F(SettingsInEffect, NemosSectionsAreAcceptedWhileTheyChangeNothing) {
  const std::string plan = "plan tiny.yaml --json ", plain = braid(plan).out;
  for (const char* section :
       {"model.mcore_customization_config={new_decoder_architecture: false, parallel_attention: false}",
        "model.mcore_customization_config={attn_logit_softcapping: 0.0, query_pre_attn_scalar: null}",
        "exp_manager.ema={enable: false, decay: 0.999}",
        "quantization={algorithm: null, num_calib_size: 512}"})
    EXPECT_EQ(braid(plan + "'" + section + "'").out, plain) << section;
  for (const std::string key :
       {"model.mcore_customization_config.parallel_attention=true", "exp_manager.ema.enable=true",
        "model.mcore_customization_config.final_logit_softcapping=30"})
    EXPECT_TRUE(is_refused(plan + key, {key.substr(0, key.find('='))})) << key;
  EXPECT_TRUE(is_refused(plan + "model.mcore_customization_config.query_pre_attn_scalar=224",
                         {"query_pre_attn_scalar"}));
}

TEST_F(SettingsInEffect, TheBaseClassesSettingsAreRefusedInEveryFamily) {
  for (const char* type : {"llama", "gpt2", "gpt_neox", "qwen3_moe", "gemma2", "gemma3"}) {
    for (const auto& [key, value] :
         std::vector<std::pair<std::string, Json>>{{"is_causal", false},
                                                   {"is_encoder_decoder", true},
                                                   {"per_layer_config", {{"1", {{"rms_norm_eps", 0.1}}}}},
                                                   {"transformers_weights", "other.safetensors"}}) {
      describe({{"model_type", type}, {key, value}});
      EXPECT_TRUE(is_refused("plan model.json", {key})) << type;
    }
  }
}

TEST_F(SettingsInEffect, NewWeightsTrainAsTheirConfigJsonSays) {
  describe({{"initializer_range", 0.25}, {"attention_dropout", 0.125}, {"eos_token_id", 2}});
  ASSERT_TRUE(succeeds(kFromConfig + "name=a"));
  EXPECT_TRUE(run_has("a", {"init_method_std: 0.25", "attention_dropout: 0.125"}));
  EXPECT_EQ(saved_config("a")["eos_token_id"], 256);
  ASSERT_TRUE(succeeds(kFromConfig + "name=b model.init_method_std=0.02"));
  EXPECT_NEAR(metric("b", "loss").front(), std::log(257), 0.1);
  EXPECT_GT(metric("a", "loss").front(), std::log(257) + 0.5);

  describe({{"model_type", "gpt2"}, {"resid_pdrop", 0.1}, {"embd_pdrop", 0.2}});
  EXPECT_TRUE(is_refused(kFromConfig, {"model.hidden_dropout"}));
}

TEST_F(SettingsInEffect, NewMixturesAreBalanced) {
  describe({{"model_type", "mixtral"}, {"router_aux_loss_coef", 0.02}});
  ASSERT_TRUE(succeeds(kFromConfig + "name=base"));
  EXPECT_TRUE(run_has("base", {"moe_aux_loss_coeff: 0.02"}));
  ASSERT_TRUE(succeeds("train " + kRestoring + "name=tuned"));
  EXPECT_TRUE(run_has("tuned", {"moe_aux_loss_coeff: 0\n"}));

  describe({{"model_type", "deepseek_v3"},
            {"n_routed_experts", 8},
            {"num_experts_per_tok", 2},
            {"moe_intermediate_size", 8},
            {"first_k_dense_replace", 1},
            {"n_group", 1},
            {"topk_group", 1},
            {"q_lora_rank", 8},
            {"kv_lora_rank", 8},
            {"qk_nope_head_dim", 4},
            {"qk_rope_head_dim", 4},
            {"v_head_dim", 4},
            {"num_nextn_predict_layers", 1},
            {"auto_map", {{"AutoConfig", "configuration.Config"}}}});
  ASSERT_TRUE(succeeds(kFromConfig + "name=deep"));
  EXPECT_TRUE(run_has("deep", {"moe_router_bias_update_rate: 0.001"}));
  EXPECT_EQ(saved_config("deep")["num_nextn_predict_layers"], 0);
  EXPECT_FALSE(saved_config("deep").contains("auto_map"));
  EXPECT_TRUE(
      is_refused("plan short.yaml model.restore_from_path=runs/deep/final model.peft.peft_scheme=lora "
                 "model.moe_router_bias_update_rate=0.01",
                 {"frozen base"}));

  ASSERT_TRUE(
      succeeds("train tiny.yaml model.num_moe_experts=4 model.moe_router_load_balancing_type=aux_loss"));
  EXPECT_TRUE(run_has("tiny", {"moe_aux_loss_coeff: 0.01"}));
  EXPECT_TRUE(is_refused("plan tiny.yaml model.num_moe_experts=4 model.ffn_dropout=0.1",
                         {"experts have no dropout"}));
}

TEST_F(SettingsInEffect, AnOverrideIsSavedAsBothVersionsOfTransformersReadIt) {
  make_base({{"model_type", "olmo3"},
             {"rope_theta", 500000.0},
             {"num_hidden_layers", 4},
             {"sliding_window", 8},
             {"rope_scaling", {{"type", "linear"}, {"factor", 2.0}}}});
  ASSERT_TRUE(
      succeeds("train " + kRestoring + "name=a model.rotary_base=70 model.yarn_rotary_scaling_factor=4"));
  const Json saved = saved_config("a");
  EXPECT_EQ(saved["rope_theta"], 70);
  EXPECT_EQ(saved["rope_parameters"]["sliding_attention"]["rope_theta"], 70);
  EXPECT_EQ(saved["rope_scaling"]["type"], "yarn");
  EXPECT_TRUE(is_refused("plan " + kRestoring + "model.rotary_base=70 model.rotary_local_base=500000",
                         {"one RoPE base"}));
}

TEST_F(SettingsInEffect, AnEndlessTemplateEndsTheCommandAtItsFirstRendering) {
  folder.write("endless.jinja",
               "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}");
  folder.write("chat.jsonl",
               R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  EXPECT_TRUE(is_refused(
      "inspect tiny.yaml '~model.data' model.data.train_ds.file_names=chat.jsonl model.data.bad_records=skip "
      "model.data.chat_template=endless.jinja",
      {"may never end"}));
}

}  // namespace
}  // namespace braid::test

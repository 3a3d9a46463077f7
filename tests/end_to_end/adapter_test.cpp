// Adapters and prompts from the command line: training, continuing, evaluating, generating and exporting.
#include <filesystem>

#include "models/peft/stored_adapter.h"
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

constexpr const char* kLlama =
    " 'model={normalization: rmsnorm, activation: swiglu, position_embedding_type: rope, bias: false}'";

class Adapters : public ProgramTest {
 protected:
  // A base with weights large enough for a prompt to steer it.
  void make_base(const std::string& settings = "") {
    std::filesystem::remove_all(folder / "runs");
    folder.write("text.txt", std::string(500, 'x'));
    folder.write("base.yaml",
                 "trainer: {max_steps: 1}\nmodel: {num_layers: 2, hidden_size: 48, num_attention_heads: 4, "
                 "init_method_std: 0.2, encoder_seq_length: 32, data: {data_prefix: text.txt}}");
    ASSERT_TRUE(succeeds("train base.yaml" + settings));
    folder.write("pairs.jsonl", R"({"taskname": "es", "input": "sun", "output": "so"})"
                                "\n"
                                R"({"taskname": "es", "input": "moon", "output": "lu"})");
    folder.write("other.jsonl", R"({"taskname": "fr", "left": "a", "right": "b", "word": "et"})");
    folder.write("tune.yaml", R"(trainer: {max_steps: 5, precision: 32, val_check_interval: 1000}
model:
  restore_from_path: runs/base/final
  global_batch_size: 2
  optim: {lr: 2e-2}
  data:
    train_ds: {file_names: [pairs.jsonl], prompt_template: "{input}:{output}"}
    validation_ds: {file_names: [pairs.jsonl]}
)");
    folder.write("tasks.yaml", R"(trainer: {max_steps: 300, precision: 32, val_check_interval: 1000}
model:
  language_model_path: runs/base/final
  global_batch_size: 2
  optim: {lr: 5e-2}
  report_validation_metric: true
  new_tasks: [es]
  task_templates:
  - {taskname: es, prompt_template: "<|VIRTUAL_PROMPT_0|>{input}:{output}", total_virtual_tokens: 16,
     answer_only_loss: true}
  - {taskname: fr, prompt_template: "{left}<|VIRTUAL_PROMPT_0|>{right}<|VIRTUAL_PROMPT_1|>{word}",
     virtual_token_splits: [3, 9], answer_only_loss: true}
  data: {train_ds: [pairs.jsonl], validation_ds: [pairs.jsonl], max_seq_length: 32}
)");
  }

  Json evaluation(const std::string& arguments) const { return report_of(braid("eval " + arguments)); }
  double loss_of(const std::string& overrides) const {
    return evaluation("tune.yaml " + overrides)["val_loss"];
  }
  peft::StoredAdapter stored(const std::string& path) const {
    return peft::read_adapter(folder / path, silent_console());
  }

  // What is stored must be what was trained, for eval, for a run that continues, and after a merge.
  void expect_round_trip(const std::string& name, const std::string& method, bool merges) const {
    SCOPED_TRACE(name);
    const std::string run = fmt::format("name={} 'model.peft={{peft_scheme: {}}}'", name, method);
    ASSERT_TRUE(succeeds("train tune.yaml " + run + kEightRanks));
    const double trained = metric(name, "val_loss").back();
    EXPECT_LT(trained, metric(name, "loss").front() - 0.01);
    EXPECT_FALSE(path_exists(folder / ("runs/" + name + "/final/model.safetensors")));
    EXPECT_NEAR(loss_of(run), trained, 2e-5);

    ASSERT_TRUE(succeeds(fmt::format("export runs/{0} --out runs/{0}-copy", name)));
    ASSERT_TRUE(succeeds(
        fmt::format("train tune.yaml name={0}-on model.peft.restore_from_path=runs/{0}-copy", name)));
    EXPECT_NEAR(metric(name + "-on", "loss").front(), trained, 2e-5);

    const std::string merge = fmt::format("export runs/{0} --merge --out runs/{0}-merged", name);
    ASSERT_TRUE(merges ? succeeds(merge) : is_refused(merge, {"--merge folds LoRA"}));
    if (!merges) return;
    EXPECT_NEAR(loss_of("model.restore_from_path=runs/" + name + "-merged"), trained, 2e-5);
  }
};

TEST_F(Adapters, LoraSurvivesItsFilesInEveryVariant) {
  for (const char* family : {"", kLlama}) {
    make_base(family);
    const std::string lora = "lora, lora_tuning: {adapter_dim: 3, alpha: 5, target_modules: ";
    expect_round_trip("nemo", lora + "[all], variant: nemo}", true);
    expect_round_trip("canonical", lora + "[attention, lm_head], variant: canonical, use_rslora: true}",
                      true);
    expect_round_trip("dora", lora + "[all, lm_head], use_dora: true, layer_selection: [2]}", true);
    EXPECT_EQ(load_json(folder / "runs/nemo-merged/config.json")["tie_word_embeddings"], true);
    EXPECT_EQ(load_json(folder / "runs/dora-merged/config.json")["tie_word_embeddings"], false);
  }
}

TEST_F(Adapters, EveryOtherMethodSurvivesItsFiles) {
  make_base();
  expect_round_trip("ia3", "ia3", true);
  expect_round_trip("selective", "selective, selective_tuning: {tunable_base_param_names: [bias, wte]}",
                    true);
  expect_round_trip("adapter",
                    "adapter, adapter_tuning: {adapter_dim: 3, norm_position: post, layer_selection: [1]}",
                    false);
  expect_round_trip("prompt", "prompt, prompt_tuning: {virtual_tokens: 7, init_text: abc}", false);
  expect_round_trip("lstm", "ptuning, p_tuning: {encoder_type: lstm, bottleneck_dim: 8, embedding_dim: 8}",
                    false);
}

TEST_F(Adapters, AMergeUntiesTheOutputOfAModelOfBraidsOwnType) {
  make_base(" model.normalization=rmsnorm");
  expect_round_trip("output", "lora, lora_tuning: {target_modules: [LM_HEAD]}", true);
}

TEST_F(Adapters, StartAsTheBaseAndCountTheirParameters) {
  make_base();
  const double base = loss_of("");
  for (const std::string method : {"lora", "adapter", "ia3", "lora model.peft.lora_tuning.use_dora=true"})
    EXPECT_NEAR(loss_of("model.peft.peft_scheme=" + method), base, 2e-6) << method;
  // A prompt that starts as some text acts as that text.
  EXPECT_NEAR(
      loss_of("'model.peft={peft_scheme: prompt, prompt_tuning: {virtual_tokens: 5, init_text: abc}}'"),
      loss_of("'model.data.train_ds.prompt_template=\"abcab{input}:{output}\"'"), 2e-6);
  const Outcome outcome =
      braid("train tune.yaml model.peft.peft_scheme=ia3 model.peft.lora_tuning.adapter_dim=2");
  EXPECT_TRUE(mentions(outcome.out, {"ia3: 576 trainable of 71088 parameters", "adapter_dim has no effect"}));
}

TEST_F(Adapters, GenerateAndAreScoredByExactMatch) {
  make_base();
  const std::string run =
      " 'model.peft={peft_scheme: lora, lora_tuning: {target_modules: [all]}}' model.optim.lr=3e-3 "
      "trainer.max_steps=80 model.data.validation_ds.metric.name=exact_string_match";
  EXPECT_EQ(evaluation("tune.yaml" + run)["exact_string_match"], 0);
  ASSERT_TRUE(succeeds("train tune.yaml" + run));
  EXPECT_EQ(braid("generate runs/base/final --adapter runs/tune/final --prompt sun:").out, "so");
  EXPECT_EQ(braid("generate runs/tune --prompt moon:").out, "lu");
  EXPECT_EQ(evaluation("tune.yaml" + run + kEightRanks)["exact_string_match"], 1);
  EXPECT_EQ(
      evaluation("tune.yaml" + run + " model.data.validation_ds.tokens_to_generate=1")["exact_string_match"],
      0);
  // An answer counts whole, whether the loss sees its start or none of it.
  folder.write("long.jsonl", R"({"input": "sun", "output": "something"})"
                             "\n"
                             R"({"input": "moon", "output": "lu"})");
  const Json cut = evaluation("tune.yaml" + run + " 'model.data.validation_ds={file_names: [long.jsonl], " +
                              "max_seq_length: 5, truncation_field: output}'");
  EXPECT_EQ(cut["samples"], 1);
  EXPECT_EQ(cut["questions"], 2);
  EXPECT_EQ(cut["exact_string_match"], 0.5);
  // With no EOS in it, it sets the length.
  EXPECT_EQ(evaluation("tune.yaml" + run + " model.data.validation_ds.add_eos=false")["exact_string_match"],
            1);
  EXPECT_TRUE(is_refused("eval tune.yaml model.peft.peft_scheme=ia3", {"holds the method lora"}));
  // Neither the start of the generated answer nor more than it is a match. Space around it does not count.
  folder.write("near.jsonl", R"({"input": "sun", "output": "s"})"
                             "\n"
                             R"({"input": "sun", "output": "sol"})"
                             "\n"
                             R"({"input": "sun", "output": "lu"})"
                             "\n"
                             R"({"input": "sun", "output": " so "})");
  EXPECT_EQ(evaluation("tune.yaml" + run +
                       " model.data.validation_ds.file_names=[near.jsonl]")["exact_string_match"],
            0.25);
}

TEST_F(Adapters, ATaskIsAddedLaterWhileTheOldOneKeepsItsBits) {
  make_base();
  ASSERT_TRUE(succeeds("train tasks.yaml"));
  const std::string later =
      "tasks.yaml name=later model.restore_path=runs/tasks/final model.existing_tasks=[es] "
      "model.new_tasks=[fr] "
      "model.data.train_ds=[pairs.jsonl,other.jsonl] model.data.validation_ds=[pairs.jsonl,other.jsonl] "
      "trainer.precision=bf16 model.peft.megatron_amp_O2=true model.virtual_prompt_style=p-tuning "
      "model.p_tuning.encoder_type=mlp model.optim.lr=1e-2 trainer.max_steps=150";
  ASSERT_TRUE(succeeds("train " + later + " trainer.devices=2 model.pipeline_model_parallel_size=2"));
  const std::string old = "prompt_table.es.prompt_embeddings";
  const std::vector<float> vectors = stored("runs/tasks/final").tensors.at(old).values;
  EXPECT_EQ(stored("runs/later/final").tensors.at(old).values, vectors);
  EXPECT_EQ(stored("runs/later/final/tasks/es").tensors.at("prompt_embeddings").values, vectors);
  EXPECT_FALSE(path_exists(folder / "runs/later/final/tasks/fr"));
  EXPECT_EQ(evaluation(later)["exact_string_match_by_task"], (Json{{"es", 1.0}, {"fr", 1.0}}));

  const std::string generate = "generate runs/base/final --adapter runs/later/final";
  EXPECT_EQ(braid(generate + " --task es --field input=moon").out, "lu");
  EXPECT_EQ(braid(generate + " --task fr --field right=b --prompt a").out, "et");
  EXPECT_EQ(braid(generate + "/tasks/es --prompt sun:").out, "so");
  EXPECT_TRUE(is_refused(generate + " --prompt a", {"--task: es, fr"}));
  EXPECT_TRUE(is_refused(generate + " --task fr --field left=a", {"exactly these fields: left, right"}));
  EXPECT_TRUE(is_refused("train " + later + " model.new_tasks=[es]", {"both new and existing"}));
  EXPECT_TRUE(is_refused("train " + later + " model.existing_tasks=[de]", {"no task 'de'"}));
  EXPECT_TRUE(is_refused("train " + later + " model.data.train_ds=[pairs.jsonl]", {"'fr' has no example"}));
  EXPECT_TRUE(is_refused("eval tasks.yaml name=later", {"other prompts"}));
}

TEST_F(Adapters, ARunRepeatsFromItsResolvedConfigAndNoPaddingPartsAPromptFromItsText) {
  make_base();
  ASSERT_TRUE(succeeds("train tasks.yaml trainer.max_steps=3"));
  ASSERT_TRUE(succeeds("train runs/tasks/config.yaml name=again"));
  EXPECT_EQ(metric("again", "loss"), metric("tasks", "loss"));
  ASSERT_TRUE(
      succeeds("train tasks.yaml trainer.max_steps=3 name=padded model.micro_batch_size=1 trainer.devices=4 "
               "model.tensor_model_parallel_size=4 model.sequence_parallel=true"));
  EXPECT_NEAR(metric("padded", "loss").back(), metric("tasks", "loss").back(), 1e-4);
}

TEST_F(Adapters, KeepTheChatTemplateThatTheyWereTrainedWith) {
  make_base();
  folder.write("pairs.jsonl",
               R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]})");
  folder.write("tune.yaml",
               read_bytes(folder / "tune.yaml") +
                   "    chat_template: '{% for m in messages %}{{ m.role[0] }}>{{ m.content }}<|endoftext|>"
                   "{% endfor %}{% if add_generation_prompt %}a>{% endif %}'\n");
  ASSERT_TRUE(succeeds("train tune.yaml name=chat model.peft.peft_scheme=ia3"));
  EXPECT_EQ(loss_of("'~model.data.chat_template' model.peft.restore_from_path=runs/chat"),
            metric("chat", "val_loss").back());
  EXPECT_TRUE(succeeds("generate runs/chat --chat --prompt a --max-new-tokens 1"));
}

TEST_F(Adapters, RefuseWhatWouldTrainTheWrongThing) {
  make_base(kLlama);
  const auto refused = [&](const std::string& method, const std::vector<std::string>& parts) {
    return is_refused("train tune.yaml 'model.peft={peft_scheme: " + method + "}'", parts);
  };
  EXPECT_TRUE(
      refused("lora, lora_tuning: {target_modules: [q_proj, c_attn]}", {"'c_attn' matches no", "v_proj"}));
  EXPECT_TRUE(refused("ia3, ia3_tuning: {layer_selection: [3]}", {"layers are 1 to 2"}));
  EXPECT_TRUE(refused("lora, lora_tuning: {column_init_method: zero}", {"zero for ever"}));
  EXPECT_TRUE(
      refused("selective, selective_tuning: {tunable_base_param_names: [bias]}", {"'bias' matches no"}));
  EXPECT_TRUE(refused("selective, selective_tuning: {tunable_base_param_names: [q_proj]}", {"are fused"}));
  EXPECT_TRUE(refused("prompt, prompt_tuning: {virtual_tokens: 32}", {"no room"}));
  EXPECT_TRUE(is_refused("train base.yaml model.peft.peft_scheme=lora", {"need a trained model"}));
  EXPECT_TRUE(is_refused("train tasks.yaml model.peft.peft_scheme=lora", {"either model.peft or"}));
  EXPECT_TRUE(is_refused("train tasks.yaml model.new_tasks=[de]", {"no taskname 'de'"}));
}

TEST_F(Adapters, RefuseAStoredAdapterThatTheyCannotHonour) {
  make_base(kLlama);
  ASSERT_TRUE(succeeds("train tune.yaml name=lora model.peft.peft_scheme=lora"));
  const std::string path = folder / "runs/lora/final/adapter_config.json";
  const Json original = load_json(path);
  const auto refused = [&](const Json& changes, const std::vector<std::string>& parts) {
    Json settings = original;
    settings.update(changes);
    save_json(path, settings);
    return is_refused("eval tune.yaml model.peft.restore_from_path=runs/lora/final", parts);
  };
  EXPECT_TRUE(is_refused("train tune.yaml model.restore_from_path=runs/lora/final", {"holds an adapter"}));
  EXPECT_TRUE(is_refused("eval tune.yaml 'model.peft={peft_scheme: ia3, restore_from_path: runs/lora/final}'",
                         {"method is lora"}));
  EXPECT_TRUE(refused({{"bias", "all"}}, {"runs/lora/final", "cannot honour bias"}));
  EXPECT_TRUE(refused({{"modules_to_save", {"lm_head"}}}, {"modules_to_save"}));
  EXPECT_TRUE(refused({{"next_years_option", true}}, {"next_years_option"}));
  EXPECT_TRUE(refused({{"init_lora_weights", "pissa"}}, {"changes the base"}));
  EXPECT_TRUE(refused({{"peft_type", "PREFIX_TUNING"}}, {"PREFIX_TUNING"}));
  EXPECT_TRUE(refused({{"r", 8}}, {"q_proj.lora_A.weight is [32, 48]", "[8, 48]"}));
  EXPECT_TRUE(refused({{"use_dora", true}}, {"lora_magnitude_vector is missing"}));
  EXPECT_TRUE(refused({{"layers_to_transform", 0}}, {"layers.1.self_attn.k_proj.lora_A.weight is unknown"}));
  EXPECT_TRUE(refused({{"target_modules", "c_attn"}}, {"matches no linear layer"}));
}

}  // namespace
}  // namespace braid::test

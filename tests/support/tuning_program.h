// A folder with a tiny base model, two examples, and configs that tune the model on them.
#pragma once

#include <filesystem>

#include "models/peft/stored_adapter.h"
#include "tests/support/tiny_program.h"

namespace braid::test {

inline constexpr const char* kLlama =
    " 'model={normalization: rmsnorm, activation: swiglu, position_embedding_type: rope, bias: false}'";

class TuningTest : public ProgramTest {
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

}  // namespace braid::test

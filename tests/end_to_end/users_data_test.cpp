// What the commands do with users' data and folders: inspect, tables as corpora, stop tokens, and adapters
// that come with files of their own.
#include <filesystem>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class UsersData : public TinyProgramTest {
 protected:
  UsersData() {
    folder.write("pairs.csv",
                 "input;output;topic\n1+1;2;sums\na long question;its answer;words\n007;bond;films\n");
    folder.write("tune.yaml", R"(trainer: {precision: 32, max_steps: 2}
model: {restore_from_path: base, global_batch_size: 2, data: {train_ds: {file_names: [pairs.csv], max_seq_length: 16}}}
)");
  }

  // A base whose tokenizer has the special tokens <|endoftext|>, which is EOS, and <|end|>, with the id 257.
  void make_base() {
    ASSERT_TRUE(succeeds("train tiny.yaml trainer.max_steps=1 model.override_vocab_size=260"));
    std::filesystem::copy(folder / "runs/tiny/final", folder / "base");
    edit("base/tokenizer.json", [](Json& file) {
      for (const auto& [id, text] : {std::pair{256, "<|endoftext|>"}, {257, "<|end|>"}})
        file["added_tokens"].push_back({{"id", id}, {"content", text}, {"special", true}});
    });
  }
  void edit(const std::string& name, const std::function<void(Json&)>& change) const {
    Json file = load_json(folder / name);
    change(file);
    save_json(folder / name, file);
  }
  Json stop_tokens_of(const std::string& model) const {
    return load_json(folder / (model + "/generation_config.json"))["eos_token_id"];
  }

  static constexpr const char* kLora = " model.peft.peft_scheme=lora";
};

TEST_F(UsersData, InspectShowsWhatIsScoredAndCutAndUnusedWithoutWeights) {
  make_base();
  std::filesystem::remove(folder / "base/model.safetensors");
  const Outcome shown = braid("inspect tune.yaml --limit 2");
  EXPECT_TRUE(
      mentions(shown.out,
               {"--- pairs.csv:2: 6 tokens\n1+1[[ 2<|endoftext|>]]", "pairs.csv:3, truncated from 27 tokens",
                "the field 'topic' is not used (3 records", "3 examples, 1 truncated", "longest 16"}));
  EXPECT_FALSE(mentions(shown.out, {"bond"}));
  EXPECT_TRUE(is_refused("inspect tune.yaml --split validation", {"validation_fraction"}));
  EXPECT_TRUE(mentions(braid("inspect tune.yaml --split validation model.data.validation_fraction=0.3").out,
                       {"1+1", "held out: 1 example"}));
  EXPECT_TRUE(
      mentions(braid("inspect tiny.yaml --limit 1").out, {"window 1: 17 tokens\n0[[ bottles of milk]]"}));
}

TEST_F(UsersData, WhatInspectPrintsAsJsonTrainsToTheSameWeights) {
  make_base();
  const Outcome shown = braid("inspect tune.yaml --json");
  EXPECT_EQ(std::ranges::count(shown.out, '\n'), 3);
  folder.write("ids.jsonl", shown.out);
  ASSERT_TRUE(succeeds("train tune.yaml"));
  ASSERT_TRUE(succeeds("train tune.yaml name=ids model.data.train_ds.file_names=ids.jsonl"));
  EXPECT_TRUE(weights("ids") == weights("tune"));
}

TEST_F(UsersData, APackedRecordHasTheLossOfItsPartsAlone) {
  make_base();
  folder.write("packed.jsonl",
               R"({"input_ids": [1, 2, 3, 4, 5, 6, 7], "position_ids": [0, 1, 2, 3, 0, 1, 2]})");
  folder.write("apart.jsonl", "{\"input_ids\": [1, 2, 3, 4]}\n{\"input_ids\": [5, 6, 7]}");
  const auto loss_of = [&](const std::string& name) {
    const std::string out = braid("eval tune.yaml model.data.validation_ds.file_names=" + name).out;
    return Json::parse(out.substr(out.rfind('{')))["val_loss"].get<double>();
  };
  EXPECT_NEAR(loss_of("packed.jsonl"), loss_of("apart.jsonl"), 1e-6);
}

TEST_F(UsersData, ATableIsACorpusOfItsRows) {
  std::string lines, rows = "id,text\n";
  for (int i = 0; i < 40; ++i) {
    lines += fmt::format("{{\"text\": \"{} bottles, of\\nmilk\"}}\n", i);
    rows += fmt::format("{0},\"{0} bottles, of\nmilk\"\n", i);
  }
  folder.write("lines.jsonl", lines);
  folder.write("set/README.md", "# A dataset");
  folder.write("set/data/train.csv", rows + "40,one,too many\n");
  folder.write("set/data/test.csv", rows);
  ASSERT_TRUE(succeeds("train tiny.yaml model.data.data_prefix=lines.jsonl"));
  EXPECT_TRUE(
      is_refused("train tiny.yaml name=table model.data.data_prefix=set", {"train.csv:82", "3 cells"}));
  const Outcome outcome =
      braid("train tiny.yaml name=table model.data.data_prefix=set model.data.bad_records=skip");
  EXPECT_TRUE(mentions(outcome.out, {"README.md", "test.csv", "skipped 1 of 41"}));
  EXPECT_TRUE(weights("table") == weights("tiny"));
}

TEST_F(UsersData, TheTurnsStopTokenReachesEveryResult) {
  make_base();
  folder.write("chat.jinja", "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}");
  const std::string chat =
      "train tune.yaml model.data.chat_template=chat.jinja model.data.apply_chat_template=true";
  ASSERT_TRUE(succeeds(chat));
  ASSERT_TRUE(succeeds(chat + kLora + " name=lora"));
  std::filesystem::remove(folder / "chat.jinja");
  ASSERT_TRUE(succeeds("export runs/lora --merge --out merged"));
  ASSERT_TRUE(succeeds("export runs/tune/checkpoints/step-00000002 --out exported"));
  for (const char* model : {"runs/tune/final", "runs/lora/final", "merged", "exported"})
    EXPECT_EQ(stop_tokens_of(model), Json({256, 257})) << model;
}

TEST_F(UsersData, AnAdaptersOwnTokenizerWinsInAMerge) {
  make_base();
  ASSERT_TRUE(succeeds(std::string("train tune.yaml") + kLora));
  edit("runs/tune/final/tokenizer_config.json",
       [](Json& file) { file.update({{"eos_token", "<|end|>"}, {"chat_template", "{{ messages }}"}}); });
  std::filesystem::copy(folder / "base/config.json", folder / "runs/tune/final");
  ASSERT_TRUE(succeeds("export runs/tune/final --merge --out merged"));
  EXPECT_EQ(read_bytes(folder / "merged/tokenizer_config.json"),
            read_bytes(folder / "runs/tune/final/tokenizer_config.json"));
  EXPECT_EQ(stop_tokens_of("merged"), Json({256, 257}));
  EXPECT_TRUE(
      mentions(braid("inspect tune.yaml model.peft.restore_from_path=runs/tune").out, {"2<|end|>]]"}));
}

TEST_F(UsersData, AnAdapterBesideWholeWeightsIsNamedAndCanBeAttached) {
  make_base();
  ASSERT_TRUE(succeeds(std::string("train tune.yaml") + kLora));
  ASSERT_TRUE(succeeds("export runs/tune --merge --out merged"));
  for (const std::string name : {"adapter_config.json", "adapter_model.safetensors"})
    std::filesystem::copy(folder / ("runs/tune/final/" + name), folder / "base");
  EXPECT_TRUE(
      mentions(braid("export base --out plain").out, {"the adapter beside the weights", "--adapter"}));
  ASSERT_TRUE(succeeds("export base --adapter base --merge --out attached"));
  EXPECT_TRUE(read_bytes(folder / "attached/model.safetensors") ==
              read_bytes(folder / "merged/model.safetensors"));
}

TEST_F(UsersData, AnAdaptersPatternsAreTriedInTheFilesOrderAndItsRevisionIsAskedFor) {
  make_base();
  ASSERT_TRUE(succeeds(std::string("train tune.yaml") + kLora));
  const std::string path = "runs/tune/final/adapter_config.json";
  edit(path, [](Json& file) { file["alpha_pattern"] = "here"; });
  folder.write(path, replace_all(read_bytes(folder / path), "\"here\"", R"({"h.*": 7, ".*": 3})"));
  ASSERT_TRUE(succeeds("export runs/tune --out again"));
  EXPECT_EQ(load_json(folder / "again/adapter_config.json")["lora_alpha"], 7);

  edit(path, [](Json& file) { file.update({{"base_model_name_or_path", "org/model"}, {"revision", "v2"}}); });
  std::filesystem::create_directories(folder / "hub/models--org--model/snapshots");
  std::filesystem::rename(folder / "base", folder / "hub/models--org--model/snapshots/c2");
  folder.write("hub/models--org--model/refs/v2", "c2");
  setenv("HF_HUB_CACHE", (folder / "hub").c_str(), 1);
  setenv("HF_HUB_OFFLINE", "1", 1);
  ASSERT_TRUE(succeeds("export runs/tune --out pinned"));
  EXPECT_EQ(load_json(folder / "pinned/adapter_config.json")["revision"], "v2");
}

TEST_F(UsersData, ARunsOwnConfigGetsNoNoteOnWhatNobodySet) {
  make_base();
  ASSERT_TRUE(succeeds("train tune.yaml"));
  ASSERT_TRUE(succeeds("train tiny.yaml name=own model.data.validation_data_prefix=text.txt"));
  for (const std::string run : {"tune", "own"}) {
    const std::string plan = "plan runs/" + run + "/config.yaml";
    EXPECT_FALSE(mentions(braid(plan).out, {"no effect"}));
    EXPECT_TRUE(is_refused(plan + " model.data.splits_string=8,2,0", {"splits_string would have no effect"}));
  }
}

TEST_F(UsersData, EvalNamesWhyItHasNothingToScore) {
  make_base();
  EXPECT_TRUE(is_refused("eval tune.yaml", {"no validation data", "validation_ds.file_names"}));
  EXPECT_TRUE(is_refused("eval tiny.yaml model.data.splits_string=1,0,0", {"validation_data_prefix"}));
  EXPECT_TRUE(
      is_refused("eval tiny.yaml trainer.limit_val_batches=0", {"limit_val_batches leaves no batch"}));
  EXPECT_TRUE(
      is_refused("eval tiny.yaml model.validation_drop_last=true model.validation_global_batch_size=99",
                 {"less than one batch", "validation_drop_last=false"}));
}

TEST_F(UsersData, WhatHasNoEffectOrCannotBeWrittenIsSaid) {
  make_base();
  EXPECT_TRUE(is_refused("export base --out model.gguf", {"GGUF", "convert_hf_to_gguf.py"}));
  EXPECT_TRUE(mentions(braid("inspect tune.yaml model.data.splits_string=90,10,0").out,
                       {"splits_string has no effect"}));
}

}  // namespace
}  // namespace braid::test

// Fine-tuning examples, from JSON lines to samples.
#include "tests/megatron_core/examples.h"

#include <algorithm>

namespace braid::test {
namespace {

using Texts = std::vector<std::string>;

TEST_F(Examples, TheAnswerAndItsEosAreScored) {
  EXPECT_EQ(first(R"({"input": "x {y} ${z}", "output": 42})"), "x {y} ${z} 42>_ 42<|endoftext|>");
  config.training.prompt_template = R"({{Q}}: {q}\nA: {a})";
  EXPECT_EQ(first(R"({"q": "x", "a": "b"})"), "{Q}: x\nA: b>_ b<|endoftext|>");
  config.answer_only_loss = false;
  config.training.add_eos = false;
  EXPECT_EQ(first(R"({"q": "x", "a": "y"})"), "{Q}: x\nA: >Q}: x\nA: y");
}

TEST_F(Examples, ALeadingPromptTouchesItsTextAndCountsInTheLength) {
  prompts.leading = 2;
  EXPECT_EQ(first(R"({"input": "wxyz", "output": "c"})", 7), "(0)(1)wx c>_ c<|endoftext|>");
  // As in peft, the last virtual token predicts the first label.
  EXPECT_EQ(first(R"({"input_ids": [120, 121], "labels": [120, 121]})"), "(0)(1)x>_xy");
  config.training.min_length = 7;
  EXPECT_EQ(first(R"({"input": "x", "output": "c"})"
                  "\n"
                  R"({"input": "yz", "output": "c"})"),
            "(0)(1)yz c>_ c<|endoftext|>");
}

TEST_F(Examples, EachTaskFillsItsOwnTemplateAndIsTokenizedWhole) {
  prompts.tasks = {Task({.name = "qa",
                         .text = "<|VIRTUAL_PROMPT_1|>{q}?<|VIRTUAL_PROMPT_0|>a{a}",
                         .splits = {1, 2},
                         .truncate_field = "q",
                         .answer_only_loss = true},
                        0),
                   Task({.name = "all", .text = "x<|VIRTUAL_PROMPT_0|>{t}!", .total = 1}, 3)};
  EXPECT_EQ(first(R"({"taskname": "qa", "q": "{a}<|VIRTUAL_PROMPT_0|>", "a": "c"})"),
            "(1)(2){a}<|VIRTUAL_PROMPT_0|>?(0)ac>_c<|endoftext|>");
  // "ab" is one token, which begins in the template and ends in the answer.
  EXPECT_EQ(first(R"({"taskname": "qa", "q": "x", "a": "b"})"), "(1)(2)x?(0)ab>_ab<|endoftext|>");
  EXPECT_EQ(first(R"({"taskname": "qa", "q": "xyéé", "a": "c"})", 12), "(1)(2)xyé?(0)ac>_c<|endoftext|>");
  EXPECT_EQ(first(R"({"taskname": "all", "t": "yz"})"), "x(3)yz!>_yz!<|endoftext|>");
  EXPECT_TRUE(refuses([&] { load(R"({"taskname": "qq"})"); }, {"train.jsonl:1", "no task 'qq'", "qa, all"}));
  EXPECT_TRUE(refuses([&] { load(R"({"taskname": "qa", "a": 1})"); }, {"train.jsonl:1", "'q'"}));

  tokenizer = load_tokenizer(byte_fallback_example());
  prompts.tasks = {
      Task({.name = "t", .text = "<|VIRTUAL_PROMPT_0|>{q} {a}", .total = 1, .answer_only_loss = true}, 0)};
  EXPECT_EQ(first(R"({"taskname": "t", "q": "a", "a": "ab"})"), "(0)<s> a ab>_ ab</s>");
}

TEST_F(Examples, ATaskInheritsAnswerOnlyLoss) {
  const std::string record = R"({"taskname": "t", "q": "xy", "a": "z"})";
  const auto with = [&](std::optional<bool> own) {
    prompts.tasks = {
        Task({.name = "t", .text = "<|VIRTUAL_PROMPT_0|>{q}:{a}", .total = 1, .answer_only_loss = own}, 0)};
    return first(record);
  };
  EXPECT_EQ(with(std::nullopt), "(0)xy:z>_z<|endoftext|>");
  EXPECT_EQ(with(false), "(0)xy:z>xy:z<|endoftext|>");
  config.answer_only_loss = false;
  EXPECT_EQ(with(std::nullopt), "(0)xy:z>xy:z<|endoftext|>");
  EXPECT_EQ(with(true), "(0)xy:z>_z<|endoftext|>");
}

TEST(Tasks, AreRefusedWhenTheirPartsDoNotGoTogether) {
  const auto is_refused = [](const TaskTemplate& task, const std::string& reason) {
    return refuses([&] { Task(task, 0); }, {task.name, reason});
  };
  const std::string text = "<|VIRTUAL_PROMPT_0|>{q}: {a}";
  EXPECT_TRUE(is_refused({"t", text}, "total_virtual_tokens or"));
  EXPECT_TRUE(is_refused({"t", text, 5, {4}}, "add up to 4"));
  EXPECT_TRUE(is_refused({"t", text, 5, {4, 1}}, "<|VIRTUAL_PROMPT_1|> once"));
  EXPECT_TRUE(is_refused({"t", "<|VIRTUAL_PROMPT_1|>" + text, 5}, "numbers 0 to 0"));
  EXPECT_TRUE(is_refused({"t", text, 5, {}, "a"}, "truncate_field is 'a'"));
  EXPECT_TRUE(is_refused({"t", text, 5, {}, {}, "q"}, "must end with the answer, {q}"));
  EXPECT_TRUE(is_refused({"t", "{a}" + text, 5}, "gives away"));
  EXPECT_TRUE(is_refused({"../t", text, 5}, "cannot be a taskname"));
}

TEST_F(Examples, AQuestionEndsWhereTheLastAnswerBeginsWhateverIsScored) {
  config.report_metric = true;
  config.answer_only_loss = false;
  config.chat_template = kChat;
  config.validation.file_names = {
      folder.write("valid.jsonl",
                   R"({"messages": [{"role": "user", "content": "w"}, {"role": "assistant", "content": "x"},)"
                   R"({"role": "user", "content": "y"}, {"role": "assistant", "content": "z"}]})")};
  const Question question = load(R"({"input": "x", "output": "y"})").questions.at(0);
  EXPECT_EQ(spelled({question.prompt, question.answer}),
            "user:w<|end|>\nassistant:x<|end|>\nuser:y<|end|>\nassistant:>z<|end|>");
}

TEST_F(Examples, EachPieceIsTokenizedAloneAndThereIsNeverASecondBos) {
  config.training.prompt_template = "{input}{output}";
  EXPECT_EQ(load(R"({"input": "a", "output": "b"})").training->sample(0).ids,
            (std::vector<int32_t>{'a', 'b'}));
  config.training.prompt_template.reset();
  tokenizer = load_tokenizer(byte_fallback_example());
  EXPECT_EQ(first(R"({"input": "a", "output": "ab"})"), "<s> a ab>_ ab</s>");
  EXPECT_EQ(first(R"({"input": "<s>a", "output": "ab</s>"})"), "<s> a ab>_ ab</s>");
  config.training.add_bos = false;
  EXPECT_EQ(first(R"({"input": "a", "output": "ab"})"), " a ab> ab</s>");
}

TEST_F(Examples, ExcessComesOffTheTruncationFieldAndNeverLeavesNoTarget) {
  const std::string line = R"({"input": "123456", "output": "xy"})";
  EXPECT_EQ(first(line, 7), "123 xy>_ xy<|endoftext|>");
  config.training.truncation_side = ExampleFilesConfig::Side::Left;
  EXPECT_EQ(first(line, 7), "456 xy>_ xy<|endoftext|>");
  const RunData data = load(line + "\n" + R"({"input": "1", "output": "wxyz"})", 4);
  ASSERT_EQ(data.training->size(), 1);
  EXPECT_EQ(spelled(data.training->sample(0)), "1 w> wx");
  EXPECT_TRUE(refuses([&] { load(line, 4); }, {"1 skipped as too long", "max_seq_length", "has 10 tokens"}));
}

TEST_F(Examples, OnlyTheAssistantsTurnsAndTheirStopTokensAreScored) {
  config.chat_template = kChat;
  EXPECT_EQ(
      first(
          R"({"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}, )"
          R"({"role": "assistant", "content": "hidden/x"}, {"role": "user", "content": "dropped/v"}, {"role": "assistant", "content": "shown/y"}]})"),
      "system:s<|end|>\nuser:u<|end|>\nassistant:x<|end|>\nuser:v<|end|>\nassistant:shown/"
      "y<|end|>>_x<|end|>_shown/y<|end|>_");
}

TEST_F(Examples, ARoleMayBeInAnyLetterCaseAndAnAnswerANumber) {
  config.chat_template = kChat;
  EXPECT_EQ(
      first(R"({"messages": [{"role": "User", "content": "u"}, {"role": "ASSISTANT", "content": 42}]})"),
      first(R"({"messages": [{"role": "user", "content": "u"}, {"role": "assistant", "content": "42"}]})"));
}

TEST_F(Examples, IdsAndLabelsAreUsedAsTheyAre) {
  EXPECT_EQ(first(R"({"input_ids": [49, 50, 51, 259], "labels": [49, -100, 57, 259]})"),
            "123>_9<|endoftext|>");
  EXPECT_EQ(first(R"({"input_ids": [49, 50], "labels": [-100, -100]})"), "1>_");
}

TEST_F(Examples, PackedExamplesKeepTheirOwnAttentionAndPositions) {
  config.packed = true;
  const RunData data = load(R"({"input": "1", "output": "x"})"
                            "\n"
                            R"({"input": "1234", "output": "x"})"
                            "\n"
                            R"({"input": "12", "output": "y"})",
                            8);
  ASSERT_EQ(data.training->size(), 2);
  const Sample pair = data.training->sample(1);
  EXPECT_EQ(spelled(pair), "12 y1 x>_ y<|endoftext|> x<|endoftext|>");
  EXPECT_EQ(pair.segment_starts, (std::vector<int32_t>{0, 4}));
  EXPECT_EQ(pair.positions, (std::vector<int32_t>{0, 1, 2, 3, 0, 1, 2}));
}

TEST_F(Examples, FilesAreWeightedAndValidationInheritsTheFormat) {
  config.training.prompt_template = "{a}={b}";
  config.training.file_names = {folder.write("1.jsonl", R"({"a": 1, "b": 1})"),
                                folder.write("2.jsonl", R"({"a": 2, "b": 2})")};
  config.validation.file_names = {folder / "2.jsonl"};
  config.weights = {0.25, 0.75};
  const RunData data = load("");
  int ones = 0;
  for (int index = 0; index < 40; ++index) ones += data.training->sample(index).ids[0] == '1' ? 1 : 0;
  EXPECT_EQ(ones, 10);
  EXPECT_EQ(spelled(data.validation->sample(0)), "2=2>_2<|endoftext|>");
}

TEST_F(Examples, AMalformedLineGetsItsFileLineAndCause) {
  const auto refused = [&](const std::string& line, const std::string& reason) {
    return refuses(
        [&] {
          load(R"({"input": "a", "output": "b"})"
               "\n\n" +
               line);
        },
        {"train.jsonl:3", reason});
  };
  EXPECT_TRUE(refused(R"({"input": "a")", "not valid JSON"));
  EXPECT_TRUE(refused(R"({"input": "a", "answer": "b"})", "no field 'output'; the record has input, answer"));
  EXPECT_TRUE(refused(R"({"input": null, "output": "b"})", "'input' is null"));
  EXPECT_TRUE(refused(R"({"input_ids": [1, 263], "labels": [1, 2]})", "263, which is not an id"));
  EXPECT_TRUE(refused(R"({"input_ids": [1, 2], "labels": [-1, 2]})", "'labels' has -1"));
  EXPECT_TRUE(refused(R"({"input_ids": [1, 2], "labels": [2]})", "2 input_ids and 1 labels"));
  EXPECT_TRUE(refused(R"({"input_ids": [0, 1, 2], "labels": [-100, 1, 2], "attention_mask": [0, 1, 1]})",
                      "without padding"));
  const std::string chat = R"({"messages": [{"role": "user", "content": "u"}]})";
  EXPECT_TRUE(refused(chat, "no chat template"));
  config.chat_template = "{% macro turn() %}{% endmacro %}";
  EXPECT_TRUE(refused(chat, "give input_ids and labels"));
  config.chat_template = kChat;
  EXPECT_TRUE(refused(R"({"messages": [{"role": "narrator", "content": "u"}]})", "role \"narrator\""));
  config.training.prompt_template = "{output} trailing";
  EXPECT_TRUE(refuses([&] { load("{}"); }, {"must end with"}));
}

}  // namespace
}  // namespace braid::test

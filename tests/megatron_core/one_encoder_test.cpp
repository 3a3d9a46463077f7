// One encoder serves every objective and every prompt: the same mask, the same stop token, and the same
// tokens before the answer.
#include <algorithm>

#include "megatron_core/data/finetuning/example_reader.h"
#include "megatron_core/data/finetuning/question_encoder.h"
#include "megatron_core/data/finetuning/stored_format.h"
#include "tests/megatron_core/examples.h"
#include "tests/support/drawn_records.h"
#include "tests/support/seeds.h"

namespace braid::test {
namespace {

class OneEncoder : public Examples {
 protected:
  OneEncoder() {
    Json file = byte_level_example();
    for (const auto& [id, text] : {std::pair{261, "<|user|>"}, {262, "<|tool|>"}})
      file["added_tokens"].push_back({{"id", id}, {"content", text}, {"special", true}});
    tokenizer = load_tokenizer(file);
  }

  // The segments that `inspect` shows of a record.
  std::vector<ScoredTokens> inspected(const std::string& record) {
    config.training.file_names = {folder.write(file_name, record)};
    FinetuningDataConfig resolved = config;
    resolved.resolve(1000);
    const DataContext context{*tokenizer, silent_console(), 1000, 263};
    const ExampleReader reader(resolved, prompts, context, DataSplit::Training);
    std::vector<ScoredTokens> segments;
    reader.read(reader.sources(), [&](const braid::Example& example) { segments = example.segments; });
    return segments;
  }
  std::string shown(const std::string& record) {
    std::vector<std::string> texts;
    for (const ScoredTokens& segment : inspected(record)) texts.push_back(marked_text(segment, *tokenizer));
    return join(texts, " / ");
  }

  // What `generate` sends to a model that was tuned on examples of that form.
  EncodedQuestion asked(const std::string& record, PromptForm form) {
    FinetuningDataConfig run = config;
    run.prompt_form = form;
    ExampleFormat format = restored_format(stored_format(run, std::nullopt));
    format.chat_template = config.chat_template;
    format.prompts = prompts;
    Fields fields({.text = record});
    return QuestionEncoder(format, *tokenizer).encode(fields);
  }

  void check(const DrawnRecords& drawn) {
    const std::string record = drawn.example.dump();
    const ScoredTokens tokens = inspected(record).at(0);
    std::string scored;
    for (const int32_t label : tokens.labels) scored += label == kUnscored ? "" : tokenizer->bytes_of(label);
    EXPECT_EQ(std::ranges::count(scored, 'Z'), drawn.scored_words) << scored;
    EXPECT_EQ(std::ranges::count(scored, 'Q'), 0) << scored;
    const Range answer = last_scored_run(tokens.labels);
    const int32_t stop = tokens.labels[answer.end - 1];
    EXPECT_TRUE(stop == tokenizer->end_of_document() ||
                ChatTemplate(*tokenizer, config.chat_template).stops_at(stop));

    config.validation.file_names = config.training.file_names;
    const RunData data = load(record, 1000);
    const Sample sample = data.training->sample(0);
    EXPECT_EQ(sample.ids, std::vector(tokens.ids.begin(), tokens.ids.end() - 1));
    EXPECT_EQ(sample.labels, std::vector(tokens.labels.begin() + 1, tokens.labels.end()));

    const std::vector before(tokens.ids.begin(), tokens.ids.begin() + answer.begin);
    EXPECT_EQ(data.questions.at(0).prompt, before);
    EXPECT_EQ(asked(record, data.prompt_form).ids, before);
    EXPECT_EQ(asked(drawn.question.dump(), data.prompt_form).ids, before);

    if (drawn.pair.is_null()) return;
    config.reads_pairs = true;
    const std::vector<ScoredTokens> sides = inspected(drawn.pair.dump());
    EXPECT_EQ(marked_text(sides.at(0), *tokenizer), marked_text(tokens, *tokenizer));
    EXPECT_EQ(sides.at(0).ids, tokens.ids);
    EXPECT_TRUE(mentions(marked_text(sides.at(1), *tokenizer), {"Zno"}));
    EXPECT_EQ(std::ranges::count(sides.at(1).labels, 'Q'), 0);
  }
};

TEST_F(OneEncoder, InspectTrainingPairsEvalAndGenerateAgreeOnDrawnRecords) {
  for (const uint64_t seed : property_seeds()) {
    std::mt19937_64 random(seed);
    for (int draw = 0; draw < 200 && !HasFailure(); ++draw) {
      const DrawnRecords drawn(random);
      SCOPED_TRACE(drawn.described());
      config = {.training = {.prompt_template = drawn.prompt_template, .add_bos = drawn.add_bos},
                .chat_template = drawn.chat_template,
                .applies_chat_template = drawn.applies_chat_template,
                .report_metric = true};
      prompts.leading = draw % 3;
      check(drawn);
    }
  }
}

constexpr const char* kExchange =
    R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "x"}]})";
constexpr const char* kLastCall =
    R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {}}}]}]})";

TEST_F(OneEncoder, TheLastAnswerEndsWithItsStopTokenWhereTheTemplateWritesNone) {
  config.chat_template = drawn_templates()[1];
  EXPECT_EQ(shown(kExchange), "<|user|>q=[[x<|user|>]]");
  EXPECT_EQ(shown(kLastCall), "<|user|>q=[[f{}<|tool|>]]");
  EXPECT_EQ(ChatTemplate(*tokenizer, config.chat_template).stop_tokens(), (std::vector{261, 262}));
  config.chat_template = drawn_templates()[2];
  EXPECT_EQ(shown(kExchange), "user:q<|end|>assistant:[[x<|end|>]]");
  EXPECT_EQ(shown(kLastCall), "user:q<|end|>assistant:[[f{}<|end|>]]");
  config.encoding = 1;
  EXPECT_EQ(shown(kExchange), "user:q<|end|>assistant:[[x]]");
}

TEST_F(OneEncoder, APairScoresOnlyTheAssistantsTurnsAfterItsPrompt) {
  config.reads_pairs = true;
  config.chat_template = drawn_templates()[0];
  const auto side = [](const char* first, const char* second) {
    return fmt::format(R"([{{"from": "human", "value": "q"}}, {{"from": "gpt", "value": "{}"}}, )"
                       R"({{"from": "human", "value": "r"}}, {{"from": "gpt", "value": "{}"}}])",
                       first, second);
  };
  const std::string pair = R"({"chosen": )" + side("w", "x") + R"(, "rejected": )" + side("y", "z") + "}";
  EXPECT_TRUE(shown(pair).starts_with(
      "user:q<|end|>;assistant:[[w<|end|>]];user:r<|end|>;assistant:[[x<|end|>]]; /"));
  EXPECT_TRUE(refuses(
      [&] { shown(R"({"prompt": "q", "chosen": "x", "rejected": [{"role": "user", "content": "y"}]})"); },
      {"1 skipped with nothing to score"}));
  config.encoding = 1;
  EXPECT_TRUE(
      shown(pair).starts_with("user:q<|end|>;assistant:[[w<|end|>;user:r<|end|>;assistant:x<|end|>;]] /"));
}

TEST_F(OneEncoder, APairsPromptIsFoundOrThePairIsRefused) {
  config.reads_pairs = true;
  config.chat_template = drawn_templates()[0];
  const std::string answers = R"("chosen": "x", "rejected": "y"})";
  EXPECT_EQ(shown(R"({"messages": [{"role": "user", "content": "q"}], )" + answers),
            "user:q<|end|>;assistant:[[x<|end|>]]; / user:q<|end|>;assistant:[[y<|end|>]];");
  EXPECT_EQ(shown(R"({"input": "q", )" + answers), "q[[ x<|endoftext|>]] / q[[ y<|endoftext|>]]");
  EXPECT_EQ(shown(R"({"system": "s", "question": "q", )" + answers),
            "s\nq[[x<|endoftext|>]] / s\nq[[y<|endoftext|>]]");
  EXPECT_TRUE(
      refuses([&] { shown(R"({"problem": "q", )" + answers); }, {"no prompt", "problem", "'prompt'"}));
  EXPECT_TRUE(refuses([&] { shown(R"({"prompt": "q", "context": "c", )" + answers); }, {"'context'"}));
  // "ab" is one token, so both sides are scored from before it.
  EXPECT_EQ(shown(R"({"prompt": "xa", "chosen": "b", "rejected": "c"})"),
            "x[[ab<|endoftext|>]] / x[[ac<|endoftext|>]]");
}

TEST_F(OneEncoder, TextsThatWereRenderedBeforehandGetNoSecondTemplateAndNoSecondStop) {
  config.chat_template = replace_all(drawn_templates()[0], ";", "\n");
  const std::string prompt = R"({"prompt": "user:q<|end|>\nassistant:", )", twin = shown(kExchange);
  EXPECT_EQ(shown(R"({"text": "xy<|endoftext|>\n"})"), "x[[y<|endoftext|>]]\n");
  for (const bool applies : {false, true}) {
    config.applies_chat_template = applies;
    config.reads_pairs = false;
    EXPECT_EQ(shown(prompt + R"("completion": "x<|end|>\n"})"), twin);
    config.reads_pairs = true;
    EXPECT_EQ(shown(prompt + R"("chosen": "x<|end|>\n", "rejected": "x<|end|>\n"})"),
              fmt::format("{0} / {0}", twin));
    EXPECT_TRUE(
        shown(
            R"({"chosen": "user:q<|end|>\nassistant:x<|end|>\n", "rejected": "user:q<|end|>\nassistant:y<|end|>\n"})")
            .starts_with(twin));
  }
}

TEST_F(OneEncoder, AModelThatWasNotTunedGetsTheTemplatesOwnPrompt) {
  config.chat_template = drawn_templates()[4];
  const std::string question = R"({"messages": [{"role": "user", "content": "q"}]})";
  for (const PromptForm form : {PromptForm::Unset, PromptForm::Reasoning})
    EXPECT_EQ(asked(question, form).ids, tokenizer->encode("user>q<|end|>assistant><think>"));
  EXPECT_EQ(asked(question, PromptForm::Chat).ids, tokenizer->encode("user>q<|end|>assistant>"));
}

TEST_F(OneEncoder, AQuestionLeavesOutWhatTrainingCountedToTheAnswer) {
  const EncodedQuestion question = asked(R"({"prompt": "x ", "completion": "b"})", PromptForm::Text);
  EXPECT_EQ(question.ids, std::vector<int32_t>{'x'});
  EXPECT_EQ(question.rest, " ");
}

}  // namespace
}  // namespace braid::test

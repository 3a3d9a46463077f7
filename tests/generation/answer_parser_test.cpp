// Reasoning and calls, as the server takes them out of a model's answer.
#include "generation/server/answers/model_form.h"
#include "megatron_core/text/tokenizer/load.h"
#include "tests/support/answers.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using server::AnswerForm;
using server::AnswerParts;

std::string parts_as_json(const AnswerParts& parts) {
  OrderedJson all{parts.reasoning, parts.content};
  for (const server::ToolCall& call : parts.calls) all.push_back(call.name + call.arguments);
  return all.dump();
}

// For pieces of every size, and for one cut at every place.
void expect_parts(AnswerForm form, const std::string& text, const AnswerParts& expected,
                  std::string_view prompt_end = "") {
  for (size_t size = 1; size <= text.size(); ++size) {
    ASSERT_EQ(parts_as_json(parsed_answer(form, text, size, prompt_end)), parts_as_json(expected))
        << text << size;
    ASSERT_EQ(parts_as_json(parsed_answer(form, text, text.size(), prompt_end, size)),
              parts_as_json(expected))
        << text;
  }
}

void expect_text(AnswerForm form, const std::string& text) { expect_parts(form, text, {.content = text}); }

TEST(AnswerParser, KeepsPlainTextWithAllItsBlanks) {
  for (const AnswerForm form : {AnswerForm::Plain, AnswerForm::Tagged, AnswerForm::Llama}) {
    for (const char* text :
         {" \n a < b <th \n", "\n\n", "<thin", "Say <think>a</think>.", "a</think>b", "<tool_c"})
      expect_text(form, text);
  }
}

TEST(AnswerParser, TakesReasoningOffTheFront) {
  const AnswerParts both{"a < b\n\nc", "So </think>.\n"};
  expect_parts(AnswerForm::Plain, "\n<think>\na < b\n\nc\n</think>\n\nSo </think>.\n", both);
  expect_parts(AnswerForm::Plain, "a < b\n\nc\n</think>\n\nSo </think>.\n", both, "assistant\n<think>\n");
  expect_parts(AnswerForm::Plain, "<think>a</think>b", {"a", "b"}, "<think>\n");
  expect_parts(AnswerForm::Plain, "<think>\n\n</think>\n\nb", {"", "b"});
  expect_parts(AnswerForm::Plain, "b", {"", "b"}, "<think>\n\n</think>\n\n");
  expect_parts(AnswerForm::Plain, "<think>cut </thi", {"cut </thi"});
  expect_parts(AnswerForm::Plain, " <th", {"<th"}, "<think>");
}

TEST(AnswerParser, ReadsJsonBetweenTags) {
  expect_parts(
      AnswerForm::Tagged,
      "<think>Not <tool_call>.</think>\nWait.\n<tool_call>\n"
      R"({"name": "find", "arguments": {"word": "\"</tool_call>\\", "count": 2}})"
      "\n</tool_call>\n<tool_call>{\"arguments\": \"{}\", \"name\": \"now\"}</tool_call>\n",
      {"Not <tool_call>.", "Wait.", {{"find", R"({"word":"\"</tool_call>\\","count":2})"}, {"now", "{}"}}});
  expect_parts(AnswerForm::Tagged, R"(Use <tool_call>: <tool_call>{"name": "now"}</tool_call> Done.)",
               {"", "Use <tool_call>: Done.", {{"now", "{}"}}});
}

TEST(AnswerParser, TypesXmlValuesByTheirSchema) {
  std::string text = "<tool_call>\n<function=find>\n";
  for (const auto& [key, value] : {std::pair{"word", "12"},
                                   {"count", "12"},
                                   {"exact", "True"},
                                   {"among", "[1, \"a\"]"},
                                   {"kind", "2"},
                                   {"note", "None"},
                                   {"other", " a</parameter>\n</tool_call>\n"}})
    text += fmt::format("<parameter={}>\n{}\n</parameter>\n", key, value);
  expect_parts(
      AnswerForm::Tagged, text + "</function>\n</tool_call>",
      {.calls = {{"find", R"({"word":"12","count":12,"exact":true,"among":[1,"a"],"kind":"2","note":null,)"
                          R"("other":" a</parameter>\n</tool_call>\n"})"}}});
}

TEST(AnswerParser, LeavesAsTextWhatOnlyLooksLikeACall) {
  for (const char* text :
       {"a\n<tool_call>\n{\"name\": \"unknown\", \"arguments\": {}}\n</tool_call>\n",
        R"(<tool_call>{"name": "find", "arguments": {"word": }}</tool_call>)",
        R"(<tool_call>{"name": "find", "arguments": [1]}</tool_call>)", R"(<tool_call>{"name": "now"})",
        R"(<tool_call>{"name": "now</tool_call> b)", "<tool_call>find</tool_call>",
        "<tool_call><function=find><parameter=word>a</function></tool_call>", R"({"name": "now"})"})
    expect_text(AnswerForm::Tagged, text);
  for (const char* text :
       {R"({"name": "Ada", "parameters": {}})", R"({"name": "now", "age": 3})",
        R"({"name": "now", "parameters": {}} is a call)", R"(Try {"name": "now"})", "{", "{}"})
    expect_text(AnswerForm::Llama, text);
  expect_text(AnswerForm::Plain, R"(<tool_call>{"name": "now"}</tool_call>)");
}

TEST(AnswerParser, ReadsLlamasJson) {
  const server::ToolCall find{"find", R"({"word":"};"})"};
  const std::string call = R"({"name": "find", "parameters": {"word": "};"}})";
  expect_parts(AnswerForm::Llama, "\n" + call + "\n", {.calls = {find}});
  expect_parts(AnswerForm::Llama, "<|python_tag|>" + call + "; " + call, {.calls = {find, find}});
  expect_parts(AnswerForm::Llama, "Wait.<|python_tag|>" + call, {"", "Wait.", {find}});
  expect_parts(AnswerForm::Llama, "<|python_tag|>print(1)", {"", "print(1)"});
}

TEST(AnswerParser, ReadsHarmonysChannels) {
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  const server::ToolCall find{"find", R"({"count":1})"};
  expect_parts(AnswerForm::Harmony, thought + thought + "<|channel|>final<|message|> Yes.\n",
               {"Hm.\nHm.", " Yes.\n"});
  expect_parts(
      AnswerForm::Harmony,
      thought + R"(<|channel|>commentary to=functions.find <|constrain|>json<|message|>{"count": 1})",
      {"Hm.", "", {find}});
  expect_parts(AnswerForm::Harmony,
               "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant to=functions.find<|channel|>"
               R"(commentary json<|message|>{"count": 1}<|call|>)",
               {"", "Wait.", {find}});
  expect_parts(AnswerForm::Harmony, "<|channel|>commentary to=functions.other<|message|>{}", {"", "{}"});
  expect_parts(AnswerForm::Harmony, "<|channel|>commentary to=functions.find<|message|>{\"co", {"", "{\"co"});
  expect_parts(AnswerForm::Harmony, thought + "<|channel|>fin", {"Hm."});
  expect_text(AnswerForm::Harmony, "No channel at all.");
}

TEST(AnswerParser, TakesAMarkThatIsSpelledOutForText) {
  const auto parser = make_parser(AnswerForm::Harmony, offered_tools(), "");
  AnswerParts parts;
  parser->add_mark("<|message|>", parts);
  parser->add("It ends with <|end|>.", parts);
  EXPECT_EQ(parts.content, "It ends with <|end|>.");
}

TEST(AnswerParser, HoldsBackOnlyWhatMayBecomeATag) {
  const auto parser = make_parser(AnswerForm::Tagged, offered_tools(), "<think>");
  AnswerParts parts;
  parser->add("So </", parts);
  EXPECT_EQ(parts.reasoning, "So");
  parser->add("think>Use <tool_call> or <", parts);
  EXPECT_EQ(parts.content, "Use <tool_call> or");
}

TEST(AnswerParser, TheFormIsThatWhichTheTemplateWrites) {
  const TokenizerPointer bytes = byte_tokenizer();
  const auto form_of = [&](const std::string& call) {
    const ChatTemplate chat(
        *bytes,
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}" +
            call + "{% endfor %}<|endoftext|>{% endfor %}{{ 'assistant: ' if add_generation_prompt }}");
    return server::find_form(chat, *bytes).form;
  };
  EXPECT_EQ(form_of("<tool_call>{{ f | tojson }}</tool_call>"), AnswerForm::Tagged);
  EXPECT_EQ(form_of("{{ f | tojson }}"), AnswerForm::Llama);
  EXPECT_EQ(form_of("<tool_call>{{ f.name }}({{ f.arguments | tojson }})</tool_call>"), AnswerForm::Plain);
  EXPECT_EQ(server::find_form(ChatTemplate(*bytes), *bytes).form, AnswerForm::Plain);
}

}  // namespace
}  // namespace braid::test

// Finding the assistant's turns under templates of many habits. tests/interop has the real templates.
#include "megatron_core/text/chat/chat_template.h"
#include "megatron_core/text/chat/conversation.h"
#include "tests/megatron_core/examples.h"

namespace braid::test {
namespace {

class Chats : public Examples {
 protected:
  // A template that writes each message as "role:", then `body`, then the stop token.
  void use(const std::string& body, const std::string& opening = "") {
    config.chat_template = opening + "{% for m in messages %}{{ m.role }}:" + body +
                           "<|end|>;{% endfor %}{{ 'assistant:' if add_generation_prompt }}";
  }
  // The scored text of a question with this answer.
  std::string scored(const std::string& answer, const std::string& fields = "") {
    const std::string all =
        first("{" + fields + R"("messages": [{"role": "user", "content": "q"}, {"role": "assistant", )" +
                  answer + "}]}",
              1000);
    return all.substr(all.find(">_") + 2);
  }
};

constexpr const char* kObjectCall = R"("tool_calls": [{"function": {"name": "f", "arguments": {"x": "y"}}}])";
constexpr const char* kTextCall =
    R"("tool_calls": [{"function": {"name": "f", "arguments": "{\"x\": \"y\"}"}}])";

TEST_F(Chats, AStopTokenWithinAnAnswerDoesNotEndIt) {
  use("{{ m.content }}");
  EXPECT_EQ(scored(R"("content": "x<|end|>y")"), "x<|end|>y<|end|>_");
}

TEST_F(Chats, ArgumentsAndContentTakeTheFormThatTheTemplateNeeds) {
  const std::string expected = R"(f{"x": "y"}<|end|>_)";
  for (const char* body : {
           "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson "
           "}}{% endfor %}",
           "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name + c.function.arguments }}{% endfor "
           "%}",
           "{% if m.content is none %}{{ m.tool_calls[0].function.name + m.tool_calls[0].function.arguments "
           "}}{% else %}{{ m.content }}{% endif %}",
           "{{ m.content[0].text }}{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | "
           "tojson }}{% endfor %}",
       }) {
    use(body);
    for (const std::string content : {"", R"("content": null, )", R"("content": "", )"}) {
      EXPECT_EQ(scored(content + kObjectCall), expected) << body;
      EXPECT_EQ(scored(content + kTextCall), expected) << body;
    }
  }
}

TEST_F(Chats, ToolsMayBeJsonInAString) {
  use("{{ m.content }}", "{% for tool in tools or [] %}{{ tool.name }};{% endfor %}");
  EXPECT_TRUE(
      first(
          R"({"tools": "[{\"name\": \"f\"}, {\"name\": \"g\"}]", "messages": [{"role": "assistant", "content": "x"}]})")
          .starts_with("f;g;assistant:x"));
}

TEST_F(Chats, WhatTheTemplateLeavesOutByDesignIsNamedAndNoEmptyTurnIsTrained) {
  use("{{ m.content.split('</think>')[-1] }}");
  EXPECT_EQ(
      scored(R"("content": "<think>t</think>"}, {"role": "tool", "content": "r", "tool_call_id": "1"}, )"
             R"({"role": "assistant", "content": "<think>t</think>z", "reasoning_content": "r", "score": 3)",
             R"("chat_template_kwargs": {"effort": 1}, )"),
      "z<|end|>_");
  EXPECT_TRUE(mentions(log(), {"cuts the reasoning", "leaves out 'reasoning_content'", "a message's 'score'",
                               "'effort' of chat_template_kwargs"}));
  EXPECT_FALSE(mentions(log(), {"tool_call_id"}));
}

TEST_F(Chats, ATemplateThatLeavesOutWhatAnAnswerRestsOnIsRefused) {
  use("{{ m.content if m.role in ['user', 'assistant'] }}");
  const auto is_refused = [&](const std::string& answer, const std::string& fields, const std::string& what) {
    return refuses([&] { scored(answer, fields); },
                   {"train.jsonl:1", what, "model.data.chat_template", "chatml"});
  };
  const std::string answer = R"("content": "x")";
  EXPECT_TRUE(is_refused(kObjectCall, "", "'tool_calls'"));
  EXPECT_TRUE(is_refused(answer, R"("tools": [{"name": "f"}], )", "'tools'"));
  EXPECT_TRUE(is_refused(answer, R"("documents": [{"text": "d"}], )", "'documents'"));
  EXPECT_TRUE(is_refused(answer, R"("system": "s", )", "the role system"));
  EXPECT_TRUE(is_refused(answer + R"(}, {"role": "tool", "content": "r")", "", "the role tool"));
  config.ignored_fields = {"tools"};
  EXPECT_EQ(scored(answer, R"("tools": [{"name": "f"}], )"), "x<|end|>_");
}

TEST_F(Chats, BraidsOwnTemplateHasAPlaceForEverything) {
  config.chat_template = "chatml";
  EXPECT_EQ(
      first(R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "x"}]})"),
      "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\nx<|im_end|>\n>_x<|im_end|>\n<|endoftext|>");
  const std::string all =
      scored(std::string(kTextCall) +
                 R"(, "content": "y", "reasoning_content": "r"}, {"role": "tool", "content": "t")",
             R"("system": "s", "tools": [{"name": "f"}], "documents": [{"text": "d"}], )");
  EXPECT_TRUE(
      all.starts_with("<think>\nr\n</think>\n\ny\n<tool_call>\n"
                      R"({"name": "f", "arguments": {"x": "y"}})"
                      "\n</tool_call><|im_end|>"))
      << all;
  EXPECT_FALSE(mentions(log(), {"note"})) << log();
}

TEST_F(Chats, TheTemplatePrintsTheConfigsDate) {
  use("{{ m.content }}{{ strftime_now('%a %d %b %Y') }}");
  config.chat_date = "2024-02-29";
  EXPECT_EQ(scored(R"("content": "x")"), "xThu 29 Feb 2024<|end|>_");
  config.chat_date = "2023-02-29";
  EXPECT_TRUE(refuses([&] { scored(R"("content": "x")"); }, {"YYYY-MM-DD"}));
}

TEST_F(Chats, ARecordsKeywordArgumentsComeBeforeTheConfigs) {
  use("{{ m.content }}{{ '!' if loud is true else '?' if loud is false }}");
  EXPECT_EQ(scored(R"("content": "x")"), "x<|end|>_");
  config.chat_template_kwargs.entry("loud").kind = config::Value::Kind::Scalar;
  config.chat_template_kwargs.entry("loud").text = "True";
  EXPECT_EQ(scored(R"("content": "x")"), "x!<|end|>_");
  EXPECT_EQ(scored(R"("content": "x")", R"("chat_template_kwargs": {"loud": false}, )"), "x?<|end|>_");
}

TEST_F(Chats, GenerationBlocksDecideWhatIsScored) {
  use("{% if m.role == 'assistant' %}({% generation %}{{ m.content }}){% endgeneration %}{% else %}{{ "
      "m.content }}{% endif %}");
  EXPECT_EQ(scored(R"("content": "x")"), "x)_");
  EXPECT_EQ(scored(R"("content": "x", "weight": 0}, {"role": "assistant", "content": "y")"), "y)_");
}

TEST_F(Chats, ATurnWithNoStopTokenEndsWhereTheTemplateEndsItAndTheLastWithEos) {
  config.chat_template =
      "{% for m in messages %}{{ m.role }}:{{ m.content }}.\n{% endfor %}{{ 'assistant:' if "
      "add_generation_prompt }}";
  EXPECT_EQ(
      scored(R"("content": "x"}, {"role": "user", "content": "v"}, {"role": "assistant", "content": "y")"),
      "x.\n_y.\n<|endoftext|>");
}

TEST_F(Chats, TheTemplateMayBeAFile) {
  config.chat_template = folder.write("chat.jinja", kChat);
  EXPECT_EQ(scored(R"("content": "x")"), "x<|end|>_");
  config.chat_template = "llama3";
  EXPECT_TRUE(refuses([&] { scored(R"("content": "x")"); }, {"neither Jinja nor a file"}));
}

TEST_F(Chats, ToolsTakeTheTemplateNamedForThemAndAllTemplatesAreSaved) {
  folder.write("model/tokenizer.json", byte_level_example().dump());
  folder.write("model/chat_template.jinja", kChat);
  folder.write("model/additional_chat_templates/tool_use.jinja", std::string("{{ tools[0].name }}!") + kChat);
  folder.write("model/additional_chat_templates/rag.jinja", "{{ documents }}");
  named_tokenizer(folder / "model", silent_console())->save(folder / "saved");
  tokenizer = named_tokenizer(folder / "saved", silent_console());
  EXPECT_EQ(read_bytes(folder / "saved/additional_chat_templates/rag.jinja"), "{{ documents }}");
  const std::string messages = R"("messages": [{"role": "assistant", "content": "x"}]})";
  EXPECT_TRUE(first("{" + messages).starts_with("assistant:"));
  EXPECT_TRUE(first(R"({"tools": [{"name": "f"}], )" + messages).starts_with("f!assistant:"));
}

// Each rendering loops 30,000 times, so a rendering for each of 1,000 answers would take minutes.
TEST_F(Chats, ALongChatIsRenderedOnlyAFewTimes) {
  use("{{ m.content }}", "{% for i in range(30000) %}{% endfor %}");
  const ChatTemplate chat(*tokenizer, config.chat_template);
  for (const auto& [question, answer] : {std::pair{"q", "x"}, {"q", ""}, {"", ""}}) {
    Conversation conversation;
    for (int turn = 0; turn < 1000; ++turn) {
      conversation.add("user", question);
      conversation.add("assistant", answer);
    }
    std::set<std::string> notes;
    const ScoredTokens tokens = chat.example(conversation, notes);
    EXPECT_EQ(std::ssize(tokens.labels) - std::ranges::count(tokens.labels, kUnscored),
              *answer == 0 ? 1000 : 2000);
    EXPECT_EQ(std::ranges::count(tokens.labels, 260), 1000);
  }
}

TEST_F(Chats, TurnsAreFoundUnderATokenizerThatSuppliesSpaces) {
  tokenizer = load_tokenizer(byte_fallback_example());
  config.chat_template =
      "<s>{% for m in messages %}{{ '[' + m.content + ']' if m.role == 'user' else ' ' + m.content + '</s>' "
      "}}{% endfor %}";
  EXPECT_EQ(
      scored(R"("content": "ab"}, {"role": "user", "content": "é"}, {"role": "assistant", "content": "é a")"),
      " ab</s>_ é a</s>");
}

}  // namespace
}  // namespace braid::test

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
              answer + "}]}");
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

TEST_F(Chats, WhatTheTemplateLeavesOutIsNamedAndNoEmptyTurnIsTrained) {
  use("{{ m.content.split('</think>')[-1] }}");
  EXPECT_EQ(scored(std::string(kObjectCall) +
                       R"(}, {"role": "tool", "content": "r", "tool_call_id": "1"}, {"role": "assistant", )"
                       R"("content": "<think>t</think>z", "reasoning_content": "r", "score": 3)",
                   R"("tools": [{"name": "f"}], "chat_template_kwargs": {"effort": 1}, )"),
            "z<|end|>_");
  EXPECT_TRUE(mentions(
      log(), {"leaves out 'tool_calls'", "leaves out the record's 'tools'", "cuts the reasoning",
              "leaves out 'reasoning_content'", "a message's 'score'", "'effort' of chat_template_kwargs"}));
  EXPECT_FALSE(mentions(log(), {"tool_call_id"}));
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

TEST_F(Chats, ATurnWithNoStopTokenEndsWhereTheTemplateEndsIt) {
  config.chat_template =
      "{% for m in messages %}{{ m.role }}:{{ m.content }}.\n{% endfor %}{{ 'assistant:' if "
      "add_generation_prompt }}";
  EXPECT_EQ(
      scored(R"("content": "x"}, {"role": "user", "content": "v"}, {"role": "assistant", "content": "y")"),
      "x.\n_y.\n");
  EXPECT_TRUE(mentions(log(), {"will not learn to stop"}));
}

TEST_F(Chats, TheTemplateMayBeAFile) {
  config.chat_template = folder.write("chat.jinja", kChat);
  EXPECT_EQ(scored(R"("content": "x")"), "x<|end|>_");
  config.chat_template = "chatml";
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

// Each rendering loops 99,999 times, so a rendering for each of 1,000 answers would take many minutes.
TEST_F(Chats, ALongChatIsRenderedOnlyAFewTimes) {
  use("{{ m.content }}", "{% for i in range(99999) %}{% endfor %}");
  Conversation conversation;
  for (int turn = 0; turn < 1000; ++turn) {
    conversation.add("user", std::to_string(turn));
    conversation.add("assistant", "x");
  }
  std::set<std::string> notes;
  const ScoredTokens tokens = ChatTemplate(*tokenizer, config.chat_template).example(conversation, notes);
  EXPECT_EQ(std::ssize(tokens.labels) - std::ranges::count(tokens.labels, kUnscored), 2000);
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

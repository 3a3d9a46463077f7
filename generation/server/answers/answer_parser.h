// Takes a chat model's answer apart as it is written: into reasoning, content and calls of tools.
#pragma once

#include <memory>
#include <vector>

#include "megatron_core/io/json.h"

namespace braid::server {

struct ToolCall {
  std::string name, arguments;  // the arguments are a JSON object

  bool operator==(const ToolCall&) const = default;
};

struct AnswerParts {
  std::string reasoning, content;
  std::vector<ToolCall> calls;

  bool is_empty() const { return reasoning.empty() && content.empty() && calls.empty(); }
  bool operator==(const AnswerParts&) const = default;
};

// For each tool that a request offers, by its name: the JSON schema of its parameters.
using OfferedTools = std::map<std::string, OrderedJson, std::less<>>;

// How a model writes calls. All but Harmony may begin with reasoning between <think> and </think>.
enum class AnswerForm {
  Plain,    // it has none that braid can read
  Tagged,   // Qwen and Hermes: JSON or XML, between <tool_call> and </tool_call>
  Llama,    // the whole answer is JSON, or what follows <|python_tag|> is
  Harmony,  // gpt-oss: messages, each with a channel and perhaps a recipient
};

// Each method appends to `parts` what has become certain. Their sum does not depend on how the text is cut. A
// call counts only if it is whole and its tool was offered; otherwise it stays text.
class AnswerParser {
 public:
  virtual ~AnswerParser() = default;

  // `text` is whole characters.
  virtual void add(std::string_view text, AnswerParts& parts) = 0;
  // For a token that is one of the form's marks. The same letters, spelled with other tokens, go to `add`.
  virtual void add_mark(std::string_view mark, AnswerParts& parts) = 0;
  virtual void finish(AnswerParts& parts) = 0;
};

// The texts of the added tokens that the form gives a meaning.
std::vector<std::string_view> marks_of(AnswerForm form);

// `prompt_end` is the last of the prompt's text, which may have opened the reasoning. `tools` must outlive
// the parser.
std::unique_ptr<AnswerParser> make_parser(AnswerForm form, const OfferedTools& tools,
                                          std::string_view prompt_end);

}  // namespace braid::server

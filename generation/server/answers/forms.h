// The parser of each form of answer, and what the parsers share.
#pragma once

#include "generation/server/answers/answer_parser.h"

namespace braid::server {

constexpr std::string_view kThinkOpen = "<think>", kThinkClose = "</think>";
constexpr std::string_view kCallOpen = "<tool_call>", kCallClose = "</tool_call>";
constexpr std::string_view kPythonTag = "<|python_tag|>";
constexpr std::string_view kStartMark = "<|start|>", kChannelMark = "<|channel|>",
                           kConstrainMark = "<|constrain|>", kMessageMark = "<|message|>",
                           kEndMark = "<|end|>", kCallMark = "<|call|>", kReturnMark = "<|return|>";
constexpr std::string_view kBlanks = " \t\r\n";

std::unique_ptr<AnswerParser> tagged_parser(const OfferedTools& tools);
std::unique_ptr<AnswerParser> llama_parser(const OfferedTools& tools);
std::unique_ptr<AnswerParser> harmony_parser(const OfferedTools& tools);
// Takes any reasoning off the front, and passes the rest on.
std::unique_ptr<AnswerParser> reasoning_parser(std::unique_ptr<AnswerParser> rest, bool is_open);

std::string_view after_blanks(std::string_view text);
// Whether more text could make `text` begin with `word`, which it does not yet.
inline bool may_become(std::string_view text, std::string_view word) {
  return text.size() < word.size() && word.starts_with(text);
}
// How much of the text comes before the first `tag`, or before what may become it at the end, and before the
// blanks in front of that.
size_t length_before(std::string_view text, std::string_view tag);
// Moves the first `count` bytes of one text to the end of another.
void move_front(std::string& from, size_t count, std::string& to);

// Follows JSON a byte at a time.
struct JsonScan {
  int64_t depth = 0;
  bool is_in_string = false, is_escaped = false;

  void step(char byte);
};

std::optional<OrderedJson> json_in(std::string_view text);
// From {"name": ..., "arguments": {...}}, where "parameters" may stand for "arguments".
std::optional<ToolCall> json_call(std::string_view text, const OfferedTools& tools);
// From <function=NAME><parameter=KEY>VALUE</parameter>...</function>. The tool's schema gives the values'
// types.
std::optional<ToolCall> xml_call(std::string_view text, const OfferedTools& tools);

}  // namespace braid::server

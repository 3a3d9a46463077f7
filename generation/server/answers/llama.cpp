// Llama 3's calls: JSON objects that make up the whole answer, or all that follows <|python_tag|>. Only the
// end of the answer can show that.
#include "generation/server/answers/forms.h"

namespace braid::server {
namespace {

// Empty unless the text is nothing but calls, with semicolons, commas or blanks between them.
std::vector<ToolCall> calls_in(std::string_view text, const OfferedTools& tools) {
  std::vector<ToolCall> calls;
  for (text = after_blanks(text); !text.empty(); text = after_blanks(text)) {
    JsonScan json;
    size_t length = 0;
    while (length < text.size() && (length == 0 || json.depth > 0)) json.step(text[length++]);
    std::optional<ToolCall> call = json_call(text.substr(0, length), tools);
    if (!call) return {};
    calls.push_back(std::move(*call));
    text = after_blanks(text.substr(length));
    if (text.starts_with(';') || text.starts_with(',')) text.remove_prefix(1);
  }
  return calls;
}

class LlamaParser final : public AnswerParser {
 public:
  explicit LlamaParser(const OfferedTools& tools) : tools_(tools) {}

  void add(std::string_view text, AnswerParts& parts) override {
    held_ += text;
    const std::string_view start = after_blanks(held_);
    may_be_calls_ = may_be_calls_ && (start.empty() || start.starts_with('{'));
    if (!may_be_calls_) parts.content += std::exchange(held_, "");
  }

  void add_mark(std::string_view mark, AnswerParts& parts) override {
    if (mark != kPythonTag) return add(mark, parts);
    if (!after_blanks(held_).empty()) finish(parts);
    may_be_calls_ = true;
  }

  void finish(AnswerParts& parts) override {
    const std::vector<ToolCall> calls = calls_in(held_, tools_);
    parts.calls.insert(parts.calls.end(), calls.begin(), calls.end());
    if (calls.empty()) parts.content += held_;
    held_.clear();
  }

 private:
  const OfferedTools& tools_;
  std::string held_;
  bool may_be_calls_ = true;
};

}  // namespace

std::unique_ptr<AnswerParser> llama_parser(const OfferedTools& tools) {
  return std::make_unique<LlamaParser>(tools);
}

}  // namespace braid::server

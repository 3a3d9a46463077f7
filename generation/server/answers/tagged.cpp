// Calls between <tool_call> and </tool_call>. The blanks before a call are dropped, and those after the last.
#include "generation/server/answers/forms.h"

namespace braid::server {
namespace {

class TaggedParser final : public AnswerParser {
 public:
  explicit TaggedParser(const OfferedTools& tools) : tools_(tools) {}

  void add(std::string_view text, AnswerParts& parts) override {
    held_ += text;
    while (body_ == 0 ? find_opening(parts) : find_closing(parts)) {
    }
  }

  void add_mark(std::string_view mark, AnswerParts& parts) override { add(mark, parts); }

  void finish(AnswerParts& parts) override {
    if (!has_called_ || !after_blanks(held_).empty()) parts.content += held_;
  }

 private:
  // These two return false when they need more text.
  bool find_opening(AnswerParts& parts) {
    constexpr std::string_view kFunction = "<function=";
    move_front(held_, length_before(held_, kCallOpen), parts.content);
    const std::string_view tag = after_blanks(held_);
    if (!tag.starts_with(kCallOpen)) return false;
    const std::string_view body = after_blanks(tag.substr(kCallOpen.size()));
    if (may_become(body, kFunction)) return false;
    if (body.starts_with('{') || body.starts_with(kFunction)) {
      body_ = scanned_ = held_.size() - body.size();
      json_ = {};
    } else {
      move_front(held_, held_.size() - tag.size() + kCallOpen.size(), parts.content);
    }
    return true;
  }

  // An argument may have the closing tag in its text.
  bool find_closing(AnswerParts& parts) {
    const bool is_json = held_[body_] == '{';
    while (scanned_ < held_.size()) {
      json_.step(held_[scanned_++]);
      std::string_view body = std::string_view(held_).substr(body_, scanned_ - body_);
      if (!body.ends_with(kCallClose)) continue;
      body = body.substr(0, length_without_closing(body));
      if (is_json ? json_.is_in_string : !body.ends_with("</function>")) continue;
      if (std::optional<ToolCall> call = is_json ? json_call(body, tools_) : xml_call(body, tools_)) {
        parts.calls.push_back(std::move(*call));
        has_called_ = true;
        held_.erase(0, scanned_);
      } else {
        move_front(held_, scanned_, parts.content);
      }
      body_ = 0;
      return true;
    }
    return false;
  }

  static size_t length_without_closing(std::string_view body) {
    return body.substr(0, body.size() - kCallClose.size()).find_last_not_of(kBlanks) + 1;
  }

  const OfferedTools& tools_;
  std::string held_;
  // Places in `held_`: where a call's JSON or XML begins, or 0 outside a call, and how far it has been read.
  size_t body_ = 0, scanned_ = 0;
  JsonScan json_;
  bool has_called_ = false;
};

}  // namespace

std::unique_ptr<AnswerParser> tagged_parser(const OfferedTools& tools) {
  return std::make_unique<TaggedParser>(tools);
}

}  // namespace braid::server

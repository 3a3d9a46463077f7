// gpt-oss's answers: messages of the form <|start|>assistant<|channel|>NAME<|message|>TEXT<|end|>, of which
// the prompt has begun the first. A call's header has to=functions.NAME, before or after the channel.
#include "generation/server/answers/forms.h"

namespace braid::server {
namespace {

// The word after `prefix` in a header. Empty if the header lacks the prefix.
std::string_view word_after(std::string_view header, std::string_view prefix) {
  const size_t place = header.find(prefix);
  if (place == std::string_view::npos) return "";
  const std::string_view rest = after_blanks(header.substr(place + prefix.size()));
  return rest.substr(0, rest.find_first_of(" \n<"));
}

class HarmonyParser final : public AnswerParser {
 public:
  explicit HarmonyParser(const OfferedTools& tools) : tools_(tools) {}

  void add(std::string_view text, AnswerParts& parts) override {
    if (place_ == Place::Header || place_ == Place::Arguments) {
      held_ += text;
    } else if (place_ == Place::Reasoning) {
      reasoning_.add(text, parts.reasoning);
    } else {
      content_.add(text, parts.content);
    }
  }

  void add_mark(std::string_view mark, AnswerParts& parts) override {
    const bool is_of_header = mark == kChannelMark || mark == kConstrainMark || mark == kMessageMark;
    if (place_ != Place::Header || !is_of_header) finish(parts);
    if (mark == kMessageMark) return read_header();
    if (is_of_header || mark == kStartMark) held_ += mark;
  }

  // Ends a message. Text where a header should be is content, unless the answer was cut off in a header.
  void finish(AnswerParts& parts) override {
    const std::optional<OrderedJson> arguments = place_ == Place::Arguments ? json_in(held_) : std::nullopt;
    if (arguments && arguments->is_object()) {
      parts.calls.push_back({tool_, arguments->dump()});
    } else if (place_ == Place::Arguments ||
               (held_.find("<|") == std::string::npos && !held_.starts_with(" to"))) {
      content_.add(held_, parts.content);
    }
    held_.clear();
    reasoning_.end_message();
    content_.end_message();
    place_ = Place::Header;
  }

 private:
  enum class Place { Header, Reasoning, Content, Arguments };

  // Puts a line end between the texts of two messages.
  class Channel {
   public:
    void add(std::string_view text, std::string& to) {
      if (text.empty()) return;
      if (std::exchange(needs_break_, false)) to += '\n';
      to += text;
      has_text_ = true;
    }
    void end_message() { needs_break_ = has_text_; }

   private:
    bool has_text_ = false, needs_break_ = false;
  };

  void read_header() {
    tool_ = word_after(held_, "to=functions.");
    place_ = tools_.contains(tool_)                          ? Place::Arguments
             : word_after(held_, kChannelMark) == "analysis" ? Place::Reasoning
                                                             : Place::Content;
    held_.clear();
  }

  const OfferedTools& tools_;
  Place place_ = Place::Header;
  std::string held_, tool_;
  Channel reasoning_, content_;
};

}  // namespace

std::unique_ptr<AnswerParser> harmony_parser(const OfferedTools& tools) {
  return std::make_unique<HarmonyParser>(tools);
}

}  // namespace braid::server

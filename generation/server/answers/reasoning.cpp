// Reasoning between <think> and </think>, at the start of an answer. The blanks around both tags are dropped.
#include "generation/server/answers/forms.h"

namespace braid::server {
namespace {

class ReasoningParser final : public AnswerParser {
 public:
  ReasoningParser(std::unique_ptr<AnswerParser> rest, bool is_open)
      : rest_(std::move(rest)), is_open_(is_open) {}

  void add(std::string_view text, AnswerParts& parts) override {
    held_ += text;
    if (place_ == Place::Start) read_start();
    if (place_ == Place::AfterOpening) skip_blanks(Place::Reasoning);
    if (place_ == Place::Reasoning) read_reasoning(parts);
    if (place_ == Place::AfterClosing) skip_blanks(Place::Answer);
    if (place_ == Place::Answer) rest_->add(std::exchange(held_, ""), parts);
  }

  void add_mark(std::string_view mark, AnswerParts& parts) override {
    if (mark != kPythonTag) return add(mark, parts);
    if (is_open_) return;
    rest_->add(std::exchange(held_, ""), parts);
    place_ = Place::Answer;
    rest_->add_mark(mark, parts);
  }

  void finish(AnswerParts& parts) override {
    if (!is_open_) {
      rest_->add(held_, parts);
    } else if (!after_blanks(held_).empty()) {
      parts.reasoning += place_ == Place::Start ? after_blanks(held_) : held_;
    }
    rest_->finish(parts);
  }

 private:
  enum class Place { Start, AfterOpening, Reasoning, AfterClosing, Answer };

  // A model may write the opening tag although its prompt has it.
  void read_start() {
    const std::string_view text = after_blanks(held_);
    if (may_become(text, kThinkOpen)) return;
    if (text.starts_with(kThinkOpen)) {
      held_ = std::string(text.substr(kThinkOpen.size()));
      is_open_ = true;
    }
    place_ = is_open_ ? Place::AfterOpening : Place::Answer;
  }

  void skip_blanks(Place next) {
    held_ = std::string(after_blanks(held_));
    if (!held_.empty()) place_ = next;
  }

  void read_reasoning(AnswerParts& parts) {
    move_front(held_, length_before(held_, kThinkClose), parts.reasoning);
    if (!after_blanks(held_).starts_with(kThinkClose)) return;
    held_ = std::string(after_blanks(held_).substr(kThinkClose.size()));
    is_open_ = false;
    place_ = Place::AfterClosing;
  }

  std::unique_ptr<AnswerParser> rest_;
  bool is_open_;
  Place place_ = Place::Start;
  std::string held_;
};

}  // namespace

std::unique_ptr<AnswerParser> reasoning_parser(std::unique_ptr<AnswerParser> rest, bool is_open) {
  return std::make_unique<ReasoningParser>(std::move(rest), is_open);
}

}  // namespace braid::server

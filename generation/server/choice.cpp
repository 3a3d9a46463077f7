#include "generation/server/choice.h"

namespace braid::server {

Choice::Choice(int64_t index, AnswerText text, std::optional<ChoiceParsing> parsing, bool keeps_tokens)
    : text_(std::move(text)),
      parsing_(std::move(parsing)),
      keeps_tokens_(keeps_tokens),
      news_{.choice = index} {}

void Choice::add(const Token& token) {
  if (token.id != Token::kNone && !token.is_of_prompt) ++generated_;
  if (token.id >= 0 && keeps_tokens_) news_.tokens.push_back(token);  // a virtual token's id is negative
  if (parsing_) {
    parse(token, *parsing_);
  } else {
    news_.parts.content += text_.add(token);
  }
  has_ended_ = has_ended_ || text_.has_ended();
  if (!has_ended_) return;
  const bool is_cut_off = text_.end() == AnswerText::End::Length;
  news_.finish_reason = calls_ > 0 && !is_cut_off ? "tool_calls" : text_.finish_reason();
}

void Choice::parse(const Token& token, ChoiceParsing& parsing) {
  AnswerParts& parts = news_.parts;
  const size_t calls_before = parts.calls.size();
  if (const auto mark = parsing.form->marks.find(token.id); mark != parsing.form->marks.end()) {
    // Text that was held back, as the possible start of a stop string, belongs before the mark.
    parsing.parser->add(text_.add({.end = Token::End::MostTokens}), parts);
    parsing.parser->add_mark(mark->second, parts);
    text_ = parsing.after_mark;
  }
  parsing.parser->add(text_.add(token), parts);
  if (text_.has_ended()) parsing.parser->finish(parts);
  if (!parsing.allows_several_calls && !parts.calls.empty()) {
    parts.calls.resize(1);
    has_ended_ = true;
  }
  calls_ += static_cast<int64_t>(parts.calls.size() - calls_before);
}

Delta Choice::take_news() { return std::exchange(news_, {.choice = news_.choice}); }

}  // namespace braid::server

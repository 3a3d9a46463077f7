#include "generation/text/answer_text.h"

#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

AnswerText::End answer_end(Token::End end) {
  switch (end) {
    case Token::End::None: return AnswerText::End::None;
    case Token::End::Stop: return AnswerText::End::Stop;
    case Token::End::Failed: return AnswerText::End::Failed;
    case Token::End::MostTokens:
    case Token::End::LastPosition: break;
  }
  return AnswerText::End::Length;
}

}  // namespace

AnswerText::AnswerText(const EncodedQuestion& question, const Tokenizer& tokenizer,
                       const std::vector<std::string>& stops, bool keeps_special_tokens)
    : tokenizer_(&tokenizer),
      keeps_special_tokens_(keeps_special_tokens),
      unwanted_{question.rest, question.lead},
      stops_(stops) {}

std::string AnswerText::add(const Token& token) {
  if (has_ended()) return "";
  end_ = answer_end(token.end);
  const bool is_of_answer = !token.is_of_prompt && token.id != Token::kNone && token.end != Token::End::Stop;
  if (is_of_answer && (keeps_special_tokens_ || !tokenizer_->is_special(token.id)))
    bytes_ += tokenizer_->bytes_of(token.id);

  const std::string characters = new_characters();
  text_ += characters;
  if (const std::optional<size_t> stop = stops_.read(characters)) {
    text_.resize(*stop);
    end_ = End::Stop;
  }
  const size_t before = std::exchange(certain_, text_.size() - (has_ended() ? 0 : stops_.undecided()));
  return text_.substr(before, certain_ - before);
}

std::string AnswerText::new_characters() {
  for (; !unwanted_.empty(); unwanted_.erase(unwanted_.begin())) {
    const std::string& start = unwanted_.front();
    if (bytes_.starts_with(start)) {
      bytes_.erase(0, start.size());
    } else if (start.starts_with(bytes_) && !has_ended()) {
      return "";
    }
  }
  return take_characters(bytes_, has_ended());
}

}  // namespace braid

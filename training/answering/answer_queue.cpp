#include "training/answering/answer_queue.h"

namespace braid {

AnswerQueue::~AnswerQueue() {
  for (const Entry& entry : entries_) service_.cancel(entry.request);
}

void AnswerQueue::add(Request request, AnswerText text) {
  Entry& entry = entries_.emplace_back(Entry{std::move(text)});
  try {
    entry.request = service_.submit(std::move(request),
                                    [this, &entry](const Token& token) { return receive(entry, token); });
  } catch (...) {
    entries_.pop_back();
    throw;
  }
}

bool AnswerQueue::receive(Entry& entry, const Token& token) {
  const std::scoped_lock lock(mutex_);
  entry.text.add(token);
  entry.last = token.end;
  counts_.tokens += token.id == Token::kNone ? 0 : 1;
  counts_.ended += entry.text.has_ended() ? 1 : 0;
  if (is_following_ || entry.text.has_ended()) has_news_.notify_one();
  return !entry.text.has_ended();
}

AnswerQueue::Counts AnswerQueue::wait(int64_t ended) {
  std::unique_lock lock(mutex_);
  has_news_.wait_for(lock, std::chrono::milliseconds(250), [&] { return counts_.ended > ended; });
  return counts_;
}

std::optional<AnswerQueue::Ended> AnswerQueue::take() {
  const std::scoped_lock lock(mutex_);
  if (entries_.empty() || !entries_.front().text.has_ended()) return std::nullopt;
  return pop();
}

AnswerQueue::Ended AnswerQueue::follow(const std::function<void(std::string_view)>& show) {
  const AnswerText& answer = entries_.front().text;
  std::unique_lock lock(mutex_);
  is_following_ = true;
  for (size_t shown = 0; !answer.has_ended() || shown < answer.text().size();) {
    has_news_.wait(lock, [&] { return answer.has_ended() || shown < answer.text().size(); });
    const std::string piece(answer.text().substr(shown));
    shown += piece.size();
    lock.unlock();
    show(piece);
    lock.lock();
  }
  is_following_ = false;
  return pop();
}

AnswerQueue::Ended AnswerQueue::pop() {
  const Entry& entry = entries_.front();
  // If the generator itself has failed, run_service reports that in place of this.
  if (entry.text.end() == AnswerText::End::Failed) fail("the model's logits are not finite");
  Ended ended{std::string(entry.text.text()), entry.text.finish_reason(), entry.last};
  entries_.pop_front();
  return ended;
}

}  // namespace braid

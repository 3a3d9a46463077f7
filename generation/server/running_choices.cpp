#include "generation/server/running_choices.h"

#include "generation/server/api_error.h"

namespace braid::server {

RunningChoices::RunningChoices(Service& service, int64_t count, bool streams)
    : service_(service), streams_(streams), running_(count) {
  requests_.reserve(count);
}

RunningChoices::~RunningChoices() {
  for (const RequestId request : requests_) service_.cancel(request);
}

void RunningChoices::start(Request request, Choice choice) {
  Choice& kept = choices_.emplace_back(std::move(choice));
  requests_.push_back(
      service_.submit(std::move(request), [this, &kept](const Token& token) { return listen(kept, token); }));
}

bool RunningChoices::listen(Choice& choice, const Token& token) {
  std::unique_lock lock(mutex_);
  if (choice.has_ended()) return false;
  const bool was_due = is_due();
  choice.add(token);
  if (choice.has_ended()) --running_;
  has_failed_ = has_failed_ || choice.has_failed();
  if (streams_ ? choice.has_news() : choice.has_ended()) deltas_.push_back(choice.take_news());
  const bool wakes = is_due() && !was_due;
  lock.unlock();
  if (wakes) bell_.ring();
  return !choice.has_ended();
}

std::vector<Delta> RunningChoices::next(Connection& client) {
  while (!client.is_broken()) {
    if (const std::scoped_lock lock(mutex_); is_due()) {
      if (!has_failed_) return std::exchange(deltas_, {});
      throw ApiError(
          500, service_.has_failed() ? "the generator has failed" : "the model's logits are not finite");
    }
    client.await(bell_);
  }
  return {};
}

int64_t RunningChoices::generated() const {
  const std::scoped_lock lock(mutex_);
  int64_t count = 0;
  for (const Choice& choice : choices_) count += choice.generated();
  return count;
}

}  // namespace braid::server

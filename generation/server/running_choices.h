// A request's choices while the generator extends them. The generator's thread adds tokens, and wakes the
// connection's thread only when that has something to send.
#pragma once

#include <deque>
#include <mutex>

#include "generation/server/choice.h"
#include "generation/server/http/connection.h"
#include "generation/service.h"

namespace braid::server {

class RunningChoices : Pinned {
 public:
  // In a stream, a choice gives a delta for each token that has news. Otherwise it gives one, at its end.
  RunningChoices(Service& service, int64_t count, bool streams);
  // Cancels what still runs.
  ~RunningChoices();

  // Must be called `count` times.
  void start(Request request, Choice choice);
  // Waits for further deltas: in a stream for any, and otherwise for all. Gives none after the last, or once
  // the client has left. Throws ApiError if the generator has failed.
  std::vector<Delta> next(Connection& client);
  int64_t generated() const;

 private:
  bool listen(Choice& choice, const Token& token);
  bool is_due() const { return has_failed_ || running_ == 0 || (streams_ && !deltas_.empty()); }

  Service& service_;
  bool streams_;
  Bell bell_;
  std::vector<RequestId> requests_;
  mutable std::mutex mutex_;
  std::deque<Choice> choices_;
  std::vector<Delta> deltas_;
  int64_t running_;
  bool has_failed_ = false;
};

}  // namespace braid::server

// Hands answers from the generator's thread to the front's, in the order of their requests. A slow reader of
// the answers therefore never holds up the ranks.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>

#include "generation/service.h"
#include "generation/text/answer_text.h"

namespace braid {

// Only one thread may call these. Taking an answer whose request has failed throws.
class AnswerQueue : Pinned {
 public:
  struct Ended {
    std::string text;
    std::string_view finish_reason;
    Token::End last = Token::End::None;  // None after a stop string
  };
  // Of all requests so far.
  struct Counts {
    int64_t ended = 0, tokens = 0;
  };

  explicit AnswerQueue(Service& service) : service_(service) {}
  // Cancels the requests that are left.
  ~AnswerQueue();

  void add(Request request, AnswerText text);
  // Waits until more than `ended` answers have ended, but for no longer than a progress line may stand still.
  Counts wait(int64_t ended);
  // Takes the oldest answer, if it has ended.
  std::optional<Ended> take();
  // Gives `show` each piece of the oldest answer as it comes, and then takes that answer.
  Ended follow(const std::function<void(std::string_view)>& show);

 private:
  struct Entry {
    AnswerText text;
    RequestId request = 0;
    Token::End last = Token::End::None;
  };

  bool receive(Entry& entry, const Token& token);
  Ended pop();

  Service& service_;
  std::deque<Entry> entries_;  // a listener knows only its own entry
  std::mutex mutex_;           // over the entries' `text` and `last`, and over what follows
  std::condition_variable has_news_;
  Counts counts_;
  bool is_following_ = false;
};

}  // namespace braid

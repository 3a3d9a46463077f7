// The JSON of OpenAI's replies.
#pragma once

#include "generation/server/api_error.h"
#include "generation/server/served_model.h"

namespace braid::server {

std::string json_text(const OrderedJson& value);
std::string error_json(const ApiError& error);
inline std::string event_of(std::string_view data) { return fmt::format("data: {}\n\n", data); }

// The reply to one request, whole or as a stream's events.
class ReplyWriter {
 public:
  // All three must outlive the writer.
  ReplyWriter(const ApiRequest& request, const ServedModel& model,
              const std::vector<PreparedPrompt>& prompts);

  int64_t prompt_tokens() const;
  // From one delta for each choice.
  std::string whole(std::vector<Delta> deltas, int64_t generated);

  std::string first_events() const;
  std::string events(const Delta& delta);
  // The usage, if it is wanted, and [DONE].
  std::string last_events(int64_t generated) const;

 private:
  // How much of a choice has been written.
  struct Progress {
    bool has_begun = false;
    int64_t characters = 0, calls = 0;
  };

  OrderedJson envelope(OrderedJson choices) const;
  OrderedJson usage(int64_t generated) const;
  std::string event(OrderedJson choice) const;
  OrderedJson completion_choice(const Delta& delta);
  OrderedJson message(const Delta& delta);
  OrderedJson chat_choice(const Delta& delta, OrderedJson said) const;

  const ApiRequest& request_;
  const ServedModel& model_;
  const std::vector<PreparedPrompt>& prompts_;
  std::string id_;
  int64_t created_;
  std::vector<Progress> progress_;
};

}  // namespace braid::server

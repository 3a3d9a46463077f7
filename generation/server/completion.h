// One request for a completion or a chat completion, from the queue to the end of its reply.
#pragma once

#include "generation/server/http/http.h"
#include "generation/server/quota.h"
#include "generation/server/replies.h"
#include "generation/server/running_choices.h"

namespace braid::server {

class Completion : Pinned {
 public:
  // Checks the request, takes a place in the queue for each choice, and starts them. Throws ApiError.
  Completion(ApiRequest request, const ServedModel& model, Service& service, Quota& queue);

  bool streams() const { return request_.streams; }
  // Both return early if the client leaves. `whole` throws ApiError if the generator fails, and a stream then
  // ends with the error.
  std::string whole(Connection& client);
  void stream(Connection& client, const TakeBytes& send);
  // For the log.
  std::string summary() const;

 private:
  ApiRequest request_;
  const ServedModel& model_;
  Quota::Share places_;
  std::vector<PreparedPrompt> prompts_;
  ReplyWriter writer_;
  RunningChoices running_;  // comes last, so that its listeners are the first to go
};

}  // namespace braid::server

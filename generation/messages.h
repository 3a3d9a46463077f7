// Requests and tokens on their way between ranks. Every rank makes each call.
#pragma once

#include "generation/request.h"
#include "parallel/rank_context.h"

namespace braid {

// What has happened at a service's front since the last step.
struct Orders {
  std::vector<Request> added;
  std::vector<RequestId> cancelled;
  bool is_last = false;
};

// Rank 0's orders.
Orders share_orders(const RankContext& context, Orders own);
// All ranks' tokens, in rank order.
std::vector<Token> share_tokens(const RankContext& context, std::vector<Token> own);

}  // namespace braid

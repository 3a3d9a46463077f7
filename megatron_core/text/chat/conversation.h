// A conversation, in the form that chat templates take.
#pragma once

#include <set>
#include <vector>

#include "megatron_core/io/json.h"

namespace braid {

struct Conversation {
  // Each message is an object with a `role`, and with a `content` that is text. No field is null.
  OrderedJson messages = OrderedJson::array();
  std::vector<bool> is_scored;    // for each message
  std::set<size_t> switched_off;  // the answers that their record says not to score
  OrderedJson tools, documents;
  OrderedJson options = OrderedJson::object();  // further variables of the template, such as enable_thinking

  // Adds a message, which is scored if it is the assistant's.
  void add(const std::string& role, const std::string& content) {
    messages.push_back({{"role", role}, {"content", content}});
    is_scored.push_back(role == "assistant");
  }
};

}  // namespace braid

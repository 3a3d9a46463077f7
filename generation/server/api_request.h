// What a client asks of /v1/completions or /v1/chat/completions. Reading it needs no model.
#pragma once

#include <variant>

#include "generation/server/answers/answer_parser.h"
#include "generation/text/generation_defaults.h"
#include "megatron_core/text/chat/conversation.h"

namespace braid::server {

class Parameters;

enum class Endpoint { Completions, Chat };

using ApiPrompt = std::variant<std::string, std::vector<int32_t>>;

struct ApiChat {
  Conversation conversation;
  OfferedTools tools;  // empty if no call is wanted
  bool allows_several_calls = true;
  std::optional<std::string> reasoning_effort;
};

struct ApiRequest {
  Endpoint endpoint = Endpoint::Completions;
  std::optional<std::string> model;
  std::vector<ApiPrompt> prompts;  // of a completion
  bool echoes = false;
  ApiChat chat;

  int64_t samples = 1;  // for each prompt
  std::optional<int64_t> seed;
  GenerationChoices choices;
  const char* limit_name = "max_tokens";  // the parameter that gave `choices.most_tokens`
  double presence_penalty = 0, frequency_penalty = 0;
  std::map<int32_t, float> biases;
  std::optional<int64_t> least_tokens;
  bool ignores_eos = false;
  std::vector<int32_t> stop_tokens;

  std::optional<int> alternatives;  // see Request
  bool streams = false, streams_usage = false;

  const char* prompt_name() const { return endpoint == Endpoint::Chat ? "messages" : "prompt"; }
  int64_t choice_count() const { return samples * (endpoint == Endpoint::Chat ? 1 : std::ssize(prompts)); }
};

// Throws InputError, and where a parameter is at fault, ApiError.
ApiRequest read_request(Endpoint endpoint, std::string_view body);
// Reads the messages, the tools and the template's variables.
ApiChat read_chat(Parameters& request);

}  // namespace braid::server

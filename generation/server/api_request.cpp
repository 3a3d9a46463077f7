#include "generation/server/api_request.h"

#include "generation/server/parameters.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

constexpr int64_t kMostSamples = 128, kMostChoices = 1024;
constexpr int64_t kMostAlternatives = 20;
constexpr size_t kMostStops = 64, kMostStopBytes = 1024;
constexpr double kMostPenalty = 2, kMostBias = 100;
constexpr double kMostRepetitionPenalty = 1000;  // so that no logit overflows
constexpr int64_t kUsualCompletionTokens = 16;

std::vector<int32_t> token_ids(const std::string& name, const OrderedJson& list) {
  return transformed(list, [&](const OrderedJson& id) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX)
      refuse_parameter(name, "has {} where a token id must stand", shortened(id.dump(), 40));
    return id.get<int32_t>();
  });
}

ApiPrompt one_prompt(const OrderedJson& prompt) {
  if (prompt.is_string()) return prompt.get<std::string>();
  if (!prompt.is_array() || prompt.empty())
    refuse_value("prompt", prompt, "text, one or more token ids, or a list of texts or of lists of ids");
  return token_ids("prompt", prompt);
}

void read_completion(Parameters& given, ApiRequest& request) {
  const OrderedJson& prompt = given.required("prompt");
  const bool is_list = prompt.is_array() && !prompt.empty() && !prompt.front().is_number();
  if (is_list && std::ssize(prompt) * request.samples > kMostChoices)
    refuse_parameter("prompt", "has {} prompts; times n, there may be {}", prompt.size(), kMostChoices);
  request.prompts = is_list ? transformed(prompt, one_prompt) : std::vector{one_prompt(prompt)};
  request.echoes = given.flag("echo").value_or(false);
  if (const OrderedJson* count = given.take("logprobs"); count != nullptr && *count != false)
    request.alternatives = static_cast<int>(whole_number("logprobs", *count, 0, kMostAlternatives));
  request.choices.usual_most_tokens = kUsualCompletionTokens;
  given.only("suffix", R"([""])", "braid does not fill in the middle of a text");
}

void read_chat_completion(Parameters& given, ApiRequest& request) {
  request.chat = read_chat(given);
  const int64_t alternatives = given.integer("top_logprobs", 0, kMostAlternatives).value_or(0);
  if (given.flag("logprobs").value_or(false)) {
    request.alternatives = static_cast<int>(alternatives);
  } else if (alternatives > 0) {
    refuse_parameter("top_logprobs", "needs 'logprobs' to be true");
  }
  if (const auto most = given.integer("max_completion_tokens", 0, INT32_MAX)) {
    request.choices.most_tokens = most;
    request.limit_name = "max_completion_tokens";
  }
  request.choices.usual_most_tokens = INT32_MAX;
  given.only("echo", "[false]", "only /v1/completions repeats a prompt");
  given.only("modalities", R"([["text"]])", "braid writes only text");
}

std::optional<std::vector<std::string>> read_stops(Parameters& given) {
  const OrderedJson* stop = given.take("stop");
  if (stop == nullptr) return std::nullopt;
  const auto is_valid = [](const OrderedJson& item) {
    return item.is_string() && item.get_ref<const std::string&>().size() <= kMostStopBytes;
  };
  // A lone value iterates as itself.
  if (stop->is_object() || stop->size() > kMostStops || !std::all_of(stop->begin(), stop->end(), is_valid))
    refuse_value(
        "stop", *stop,
        fmt::format("a text of at most {} bytes, or a list of at most {}", kMostStopBytes, kMostStops));
  std::vector<std::string> stops =
      transformed(*stop, [](const OrderedJson& item) { return item.get<std::string>(); });
  std::erase(stops, "");
  return stops;
}

std::map<int32_t, float> read_biases(Parameters& given) {
  std::map<int32_t, float> biases;
  for (const auto& item : given.object("logit_bias").items()) {
    const int64_t id = parse_integer(item.key()).value_or(-1);
    if (id < 0 || id > INT32_MAX)
      refuse_parameter("logit_bias", "has the key '{}', which is no token id", shortened(item.key(), 40));
    if (!item.value().is_number() || std::abs(item.value().get<double>()) > kMostBias)
      refuse_parameter("logit_bias", "must give token {0} a number from -{1} to {1}", id, kMostBias);
    biases[static_cast<int32_t>(id)] = item.value().get<float>();
  }
  return biases;
}

void read_sampling(Parameters& given, ApiRequest& request) {
  GenerationChoices& choices = request.choices;
  choices.temperature = given.number("temperature", 0);
  choices.top_p = given.number("top_p", 0, 1);
  choices.min_p = given.number("min_p", 0, 1);
  choices.top_k = given.integer("top_k", -1, INT32_MAX);
  if (choices.top_k == -1) choices.top_k = 0;
  choices.repetition_penalty =
      given.number("repetition_penalty", 1 / kMostRepetitionPenalty, kMostRepetitionPenalty);
  request.presence_penalty = given.number("presence_penalty", -kMostPenalty, kMostPenalty).value_or(0);
  request.frequency_penalty = given.number("frequency_penalty", -kMostPenalty, kMostPenalty).value_or(0);
  request.biases = read_biases(given);
  request.seed = given.integer("seed", INT64_MIN, INT64_MAX);
  request.samples = given.integer("n", 1, kMostSamples).value_or(1);
  given.only("best_of", fmt::format("[1, {}]", request.samples),
             "braid returns every answer that it samples");
}

void read_ending(Parameters& given, ApiRequest& request) {
  request.choices.most_tokens = given.integer("max_tokens", 0, INT32_MAX);
  request.choices.stops = read_stops(given);
  request.least_tokens = given.integer("min_tokens", 0, INT32_MAX);
  request.ignores_eos = given.flag("ignore_eos").value_or(false);
  request.stop_tokens = token_ids("stop_token_ids", given.list("stop_token_ids", kMostStops));
}

void read_streaming(Parameters& given, ApiRequest& request) {
  request.streams = given.flag("stream").value_or(false);
  Parameters options(given.object("stream_options"), "stream_options");
  request.streams_usage = options.flag("include_usage").value_or(false);
  options.only("include_obfuscation", "[false]", "braid does not pad its events");
  options.only("continuous_usage_stats", "[false]", "braid counts tokens in the last event only");
  options.refuse_others();
}

}  // namespace

ApiRequest read_request(Endpoint endpoint, std::string_view body) {
  const OrderedJson json = parse_ordered_json(body, "the request's body");
  Parameters given(json, "");
  ApiRequest request{.endpoint = endpoint, .model = given.text("model")};
  read_sampling(given, request);
  read_ending(given, request);
  read_streaming(given, request);
  if (endpoint == Endpoint::Chat) {
    read_chat_completion(given, request);
  } else {
    read_completion(given, request);
  }
  given.only("response_format", R"([{"type": "text"}])", "braid cannot hold an answer to a format");
  given.only("store", "[false]", "braid stores no answers");
  given.only("service_tier", R"(["auto", "default"])", "braid has one queue");
  given.only("skip_special_tokens", "[true]", "answers have no special tokens; 'logprobs' shows them");
  given.ignore({"user", "metadata", "safety_identifier", "prompt_cache_key"});
  given.refuse_others();
  return request;
}

}  // namespace braid::server

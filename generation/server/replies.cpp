#include "generation/server/replies.h"

#include <algorithm>
#include <ctime>
#include <random>

#include "generation/server/log_probabilities.h"

namespace braid::server {
namespace {

OrderedJson text_or_null(const std::string& text) { return text.empty() ? OrderedJson() : OrderedJson(text); }

OrderedJson reason_of(const Delta& delta) {
  return delta.finish_reason != nullptr ? OrderedJson(delta.finish_reason) : OrderedJson();
}

std::string drawn_id() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}{:08x}", device(), device(), device());
}

}  // namespace

// An error's message may quote part of a character.
std::string json_text(const OrderedJson& value) {
  return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

std::string error_json(const ApiError& error) {
  const char* type = error.status >= 500   ? "server_error"
                     : error.status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  const OrderedJson fields{{"message", error.what()},
                           {"type", type},
                           {"param", text_or_null(error.parameter)},
                           {"code", text_or_null(error.code)}};
  return json_text({{"error", fields}});
}

ReplyWriter::ReplyWriter(const ApiRequest& request, const ServedModel& model,
                         const std::vector<PreparedPrompt>& prompts)
    : request_(request),
      model_(model),
      prompts_(prompts),
      id_((request.endpoint == Endpoint::Chat ? "chatcmpl-" : "cmpl-") + drawn_id()),
      created_(std::time(nullptr)),
      progress_(request.choice_count()) {}

int64_t ReplyWriter::prompt_tokens() const {
  int64_t count = 0;
  for (const PreparedPrompt& prompt : prompts_) count += std::ssize(prompt.question.ids);
  return count;
}

OrderedJson ReplyWriter::usage(int64_t generated) const {
  return {{"prompt_tokens", prompt_tokens()},
          {"completion_tokens", generated},
          {"total_tokens", prompt_tokens() + generated}};
}

OrderedJson ReplyWriter::envelope(OrderedJson choices) const {
  OrderedJson reply;
  reply["id"] = id_;
  reply["object"] = request_.endpoint == Endpoint::Completions ? "text_completion"
                    : request_.streams                         ? "chat.completion.chunk"
                                                               : "chat.completion";
  reply["created"] = created_;
  reply["model"] = model_.name();
  reply["choices"] = std::move(choices);
  return reply;
}

OrderedJson ReplyWriter::completion_choice(const Delta& delta) {
  Progress& progress = progress_[delta.choice];
  const PreparedPrompt& prompt = prompts_[delta.choice / request_.samples];
  const bool echoes = !std::exchange(progress.has_begun, true) && request_.echoes;
  OrderedJson choice;
  choice["index"] = delta.choice;
  choice["text"] = echoes ? prompt.echo + delta.parts.content : delta.parts.content;
  choice["logprobs"] = request_.alternatives ? completion_scores(delta.tokens, echoes ? &prompt : nullptr,
                                                                 model_.tokenizer(), progress.characters)
                                             : OrderedJson();
  choice["finish_reason"] = reason_of(delta);
  return choice;
}

OrderedJson ReplyWriter::message(const Delta& delta) {
  const auto& [reasoning, content, calls] = delta.parts;
  OrderedJson said = OrderedJson::object();
  if (!request_.streams)
    said = {{"role", "assistant"}, {"content", calls.empty() ? OrderedJson("") : OrderedJson()}};
  if (!content.empty()) said["content"] = content;
  if (!reasoning.empty()) said["reasoning_content"] = reasoning;
  for (const ToolCall& call : calls) {
    OrderedJson written{{"id", "call_" + drawn_id()},
                        {"type", "function"},
                        {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (request_.streams) written["index"] = progress_[delta.choice].calls++;
    said["tool_calls"].push_back(std::move(written));
  }
  return said;
}

OrderedJson ReplyWriter::chat_choice(const Delta& delta, OrderedJson said) const {
  OrderedJson choice;
  choice["index"] = delta.choice;
  choice[request_.streams ? "delta" : "message"] = std::move(said);
  const bool has_scores = request_.alternatives && (!request_.streams || !delta.tokens.empty());
  choice["logprobs"] = has_scores ? chat_scores(delta.tokens, model_.tokenizer()) : OrderedJson();
  choice["finish_reason"] = reason_of(delta);
  return choice;
}

std::string ReplyWriter::whole(std::vector<Delta> deltas, int64_t generated) {
  std::ranges::sort(deltas, {}, &Delta::choice);
  OrderedJson choices = OrderedJson::array();
  for (const Delta& delta : deltas) {
    choices.push_back(request_.endpoint == Endpoint::Chat ? chat_choice(delta, message(delta))
                                                          : completion_choice(delta));
  }
  OrderedJson reply = envelope(std::move(choices));
  reply["usage"] = usage(generated);
  return json_text(reply);
}

std::string ReplyWriter::event(OrderedJson choice) const {
  OrderedJson chunk = envelope(OrderedJson::array());
  chunk["choices"].push_back(std::move(choice));
  if (request_.streams_usage) chunk["usage"] = nullptr;
  return event_of(json_text(chunk));
}

std::string ReplyWriter::first_events() const {
  std::string text;
  for (int64_t i = 0; request_.endpoint == Endpoint::Chat && i < request_.choice_count(); ++i)
    text += event(chat_choice({.choice = i}, {{"role", "assistant"}, {"content", ""}}));
  return text;
}

// Some clients read nothing else from a chat's event that has a reason, so the reason has an event of its
// own.
std::string ReplyWriter::events(const Delta& delta) {
  if (request_.endpoint == Endpoint::Completions) return event(completion_choice(delta));
  OrderedJson choice = chat_choice(delta, message(delta));
  if (delta.finish_reason == nullptr || delta.parts.is_empty()) return event(std::move(choice));
  choice["finish_reason"] = nullptr;
  const Delta end{.choice = delta.choice, .finish_reason = delta.finish_reason};
  return event(std::move(choice)) + event(chat_choice(end, OrderedJson::object()));
}

std::string ReplyWriter::last_events(int64_t generated) const {
  if (!request_.streams_usage) return event_of("[DONE]");
  OrderedJson chunk = envelope(OrderedJson::array());
  chunk["usage"] = usage(generated);
  return event_of(json_text(chunk)) + event_of("[DONE]");
}

}  // namespace braid::server

// The server's reading of requests, and of who sends them.
#include "generation/server/api_request.h"

#include "generation/server/access.h"
#include "generation/server/api_error.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using server::ApiRequest;
using server::Endpoint;

// A least request, with these further fields. A repeated key has its last value.
ApiRequest request_with(Endpoint endpoint, const std::string& fields) {
  const char* least =
      endpoint == Endpoint::Chat ? R"("messages": [{"role": "user", "content": "a"}])" : R"("prompt": "a")";
  return read_request(endpoint, fmt::format("{{{}, {}}}", least, fields));
}

void expect_refusals(Endpoint endpoint, const std::vector<std::pair<std::string, std::string>>& cases) {
  for (const auto& [fields, parameter] : cases) {
    try {
      request_with(endpoint, fields);
      ADD_FAILURE() << fields << " is accepted";
    } catch (const server::ApiError& error) {
      EXPECT_EQ(error.status, 400) << fields;
      EXPECT_EQ(error.parameter, parameter) << fields;
      EXPECT_TRUE(mentions(error.what(), {parameter}));
    }
  }
}

TEST(ApiRequest, ReadsEachFormOfAPrompt) {
  using Ids = std::vector<int32_t>;
  using Prompts = std::vector<server::ApiPrompt>;
  const auto prompts = [](const std::string& json) {
    return request_with(Endpoint::Completions, "\"prompt\": " + json).prompts;
  };
  EXPECT_EQ(prompts(R"("")"), Prompts{""});
  EXPECT_EQ(prompts(R"(["a", "b"])"), (Prompts{"a", "b"}));
  EXPECT_EQ(prompts("[1, 0]"), (Prompts{Ids{1, 0}}));
  EXPECT_EQ(prompts("[[1], [2, 3]]"), (Prompts{Ids{1}, Ids{2, 3}}));
}

TEST(ApiRequest, ReadsTheSettings) {
  const ApiRequest request = request_with(Endpoint::Chat, R"("max_tokens": 3, "max_completion_tokens": 5.0,
      "temperature": 0, "top_k": -1, "seed": -9223372036854775808, "n": 2, "stop": "x", "logprobs": true,
      "logit_bias": {"7": -100}, "stream": true, "stream_options": {"include_usage": true})");
  EXPECT_EQ(request.choices.most_tokens, 5);
  EXPECT_EQ(request.choices.temperature, 0);
  EXPECT_EQ(request.choices.top_k, 0);
  EXPECT_EQ(request.choices.top_p, std::nullopt);
  EXPECT_EQ(request.choices.stops, std::vector<std::string>{"x"});
  EXPECT_EQ(request.seed, INT64_MIN);
  EXPECT_EQ(request.choice_count(), 2);
  EXPECT_EQ(request.alternatives, 0);
  EXPECT_EQ(request.biases.at(7), -100);
  EXPECT_TRUE(request.streams && request.streams_usage);
}

TEST(ApiRequest, LetsPassWhatChangesNothing) {
  for (const Endpoint endpoint : {Endpoint::Completions, Endpoint::Chat}) {
    request_with(endpoint,
                 R"("anything": null, "stop": [], "best_of": 1, "user": "u", "store": false, "echo": false,
        "response_format": {"type": "text"}, "logit_bias": {}, "logprobs": false, "seed": null)");
  }
}

TEST(ApiRequest, RefusesByName) {
  for (const Endpoint endpoint : {Endpoint::Completions, Endpoint::Chat}) {
    for (const char* field : {R"("beam_width": 2)",
                              R"("temperature": -1)",
                              R"("temperature": "1")",
                              R"("top_p": 1.5)",
                              R"("n": 0)",
                              R"("n": 129)",
                              R"("max_tokens": -1)",
                              R"("max_tokens": 1.5)",
                              R"("max_tokens": 1e30)",
                              R"("stream": 1)",
                              R"("seed": 18446744073709551615)",
                              R"("stop": [1])",
                              R"("stop": {"a": "b"})",
                              R"("best_of": 3)",
                              R"("logit_bias": {"a": 1})",
                              R"("logit_bias": {"1": 101})",
                              R"("repetition_penalty": 0)",
                              R"("presence_penalty": 3)",
                              R"("response_format": {"type": "json_object"})",
                              R"("model": 1)",
                              R"("stop_token_ids": [-1])",
                              R"("chat_template": "/a/file")",
                              R"("logprobs": 21)"}) {
      const std::string text = field;
      expect_refusals(endpoint, {{text, text.substr(1, text.find('"', 1) - 1)}});
    }
  }
  for (const char* prompt :
       {"null", "3", "[]", "[[]]", "[-1]", "[1, \"a\"]", "[1.5]", "[4294967296]", "[[[1]]]"})
    expect_refusals(Endpoint::Completions, {{fmt::format("\"prompt\": {}", prompt), "prompt"}});
  expect_refusals(Endpoint::Completions, {{R"("suffix": "b")", "suffix"},
                                          {R"("tools": [])", "tools"},
                                          {R"("n": 128, "prompt": [)" + times(8, "[1],") + "[1]]", "prompt"},
                                          {R"("stream_options": {"a": 1})", "stream_options.a"}});
  expect_refusals(
      Endpoint::Chat,
      {{R"("messages": [])", "messages"},
       {R"("messages": ["a"])", "messages[0]"},
       {R"("messages": [{"role": "robot", "content": "a"}])", "messages[0].role"},
       {R"("messages": [{"role": "user"}])", "messages[0].content"},
       {R"("messages": [{"role": "user", "content": [{"type": "image_url"}]}])",
        "messages[0].content[0].type"},
       {R"("messages": [{"role": "user", "content": "a", "audio": {}}])", "messages[0].audio"},
       {R"("messages": [{"role": "assistant", "tool_calls": [{}]}])", "messages[0].tool_calls[0].function"},
       {R"("tools": [{"type": "web_search"}])", "tools[0].type"},
       {R"("tools": [{"function": {"name": "f", "strict": true}}])", "tools[0].function.strict"},
       {R"("tool_choice": "required")", "tool_choice"},
       {R"("tool_choice": {"type": "function", "function": {"name": "f"}})", "tool_choice"},
       {R"("top_logprobs": 2)", "top_logprobs"},
       {R"("chat_template_kwargs": {"messages": []})", "chat_template_kwargs"}});
}

TEST(ApiRequest, RefusesWhatIsNoJsonObject) {
  const auto read = [](const std::string& body) {
    return [=] { read_request(Endpoint::Completions, body); };
  };
  EXPECT_TRUE(refuses(read(""), {"not valid JSON"}));
  EXPECT_TRUE(refuses(read("{\"prompt\": \"\xff\"}"), {"not valid JSON"}));
  EXPECT_TRUE(refuses(read("[]"), {"JSON object"}));
  EXPECT_TRUE(refuses(read(times(100'000, "[")), {"levels deep"}));
}

TEST(ApiRequest, PutsMessagesInTheFormThatTemplatesTake) {
  const std::string tools = R"("tools": [{"type": "function", "function": {"name": "f"}}])";
  const ApiRequest request = request_with(Endpoint::Chat, tools + R"(, "messages": [
      {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
      {"role": "assistant", "content": null, "refusal": null, "reasoning": "r",
       "tool_calls": [{"index": 0, "id": "1", "function": {"arguments": "{}", "name": "f"}}]},
      {"role": "tool", "tool_call_id": "1", "content": "c"}])");
  EXPECT_EQ(request.chat.conversation.messages, OrderedJson::parse(R"([{"role": "system", "content": "ab"},
      {"role": "assistant", "content": "", "reasoning_content": "r",
       "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]},
      {"role": "tool", "content": "c", "tool_call_id": "1"}])"));
  EXPECT_TRUE(request.chat.tools.contains("f"));
  const ApiRequest without = request_with(Endpoint::Chat, tools + R"(, "tool_choice": "none")");
  EXPECT_TRUE(without.chat.tools.empty() && without.chat.conversation.tools.is_null());
}

int status_of(const server::HttpRequest& request, const std::optional<std::string>& key = std::nullopt) {
  try {
    check_access(request, key);
    return 200;
  } catch (const server::ApiError& error) {
    return error.status;
  }
}

TEST(ApiAccess, NeedsTheWholeKey) {
  EXPECT_EQ(status_of({.host = "far.example", .authorization = "bearer secret"}, "secret"), 200);
  for (const char* given :
       {"", "Bearer", "Bearer ", "Bearer secre", "Bearer secrets", "Basic secret", "secret"})
    EXPECT_EQ(status_of({.authorization = given}, "secret"), 401) << given;
}

TEST(ApiAccess, WithoutAKeyIsForThisMachinesOwnPages) {
  for (const char* host : {"", "localhost", "LocalHost:80", "127.0.0.1:8000", "127.1.2.3", "[::1]:8000"})
    EXPECT_EQ(status_of({.host = host, .origin = "http://localhost:3000"}), 200) << host;
  for (const std::string host :
       {"far.example", "localhost.example", "127.0.0.1.example:80", "[::]", "0.0.0.0", "["}) {
    EXPECT_EQ(status_of({.host = host}), 403) << host;
    EXPECT_EQ(status_of({.host = "localhost", .origin = "https://" + host}), 403) << host;
  }
  EXPECT_EQ(status_of({.origin = "null"}), 403);
}

}  // namespace
}  // namespace braid::test

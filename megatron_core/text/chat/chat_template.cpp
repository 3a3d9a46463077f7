#include "megatron_core/text/chat/chat_template.h"

#include <algorithm>

#include "megatron_core/autograd/micro_batch.h"
#include "megatron_core/data/json_outline.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/text/jinja/jinja.h"

namespace braid {
namespace {

using jinja::Data;

constexpr std::string_view kWayOut =
    "Give a simpler one as model.data.chat_template, or render the examples with transformers and give "
    "input_ids and labels";
constexpr int64_t kMostMessages = 2000;    // each answer is found by rendering all earlier messages
constexpr int64_t kMostKeys = 50'000;      // a map that keeps its order is searched key by key
constexpr const char* kMarker = "\uE000";  // a private-use character, which no template treats specially

struct Renderer {
  const jinja::Template& chat;
  const Tokenizer& tokenizer;
  Data tools;

  std::string operator()(const Data& messages, bool prompts_assistant) const {
    std::map<std::string, jinja::Value> variables{{"messages", jinja::make(messages)},
                                                  {"tools", jinja::make(tools)},
                                                  {"documents", jinja::make(nullptr)},
                                                  {"add_generation_prompt", jinja::make(prompts_assistant)}};
    for (const auto& [name, text] : tokenizer.parts().template_variables) variables[name] = jinja::make(text);
    return chat.render(std::move(variables));
  }
};

Data message(const char* role, const std::string& content) { return {{"role", role}, {"content", content}}; }

Data parse_example(std::string_view text) {
  JsonOutline outline;
  const auto keys =
      std::ranges::count_if(text, [&](char letter) { return outline.step(letter) && letter == ':'; });
  if (keys > kMostKeys || text.size() > jinja::kLongestText)
    refuse("a conversation may have {} JSON keys and {} MB", kMostKeys, jinja::kLongestText >> 20);
  return Data::parse(text);
}

// A role may be in any letter case, and a number stands for its digits.
Data checked_messages(Data messages) {
  if (!messages.is_array() || messages.empty() || std::ssize(messages) > kMostMessages)
    refuse("'messages' must be a list of one or more messages, and at most {}", kMostMessages);
  const std::vector<std::string> roles{"system", "developer", "user", "assistant", "tool", "ipython"};
  for (Data& entry : messages) {
    if (entry.contains("content") && entry["content"].is_number()) entry["content"] = entry["content"].dump();
    if (!entry.is_object() || !entry.value("role", Data()).is_string() ||
        !(entry.value("content", Data()).is_string() || entry.contains("tool_calls"))) {
      refuse(R"(each message needs a "role" and a "content" that are text, and one is {:.200})",
             entry.dump());
    }
    const std::string role = lowercase(entry["role"].get<std::string>());
    if (std::ranges::count(roles, role) == 0)
      refuse("a message has the role {}; the roles are system, user, assistant and tool",
             entry["role"].dump());
    entry["role"] = role;
  }
  return messages;
}

// Where the assistant's turn begins in `text`, the whole conversation's rendering.
size_t turn_start(const Renderer& render, const Data& messages, int64_t turn, const std::string& text) {
  if (turn > 0) {
    const std::string prompt = render(Data(messages.begin(), messages.begin() + turn), true);
    if (text.starts_with(prompt)) return prompt.size();
  }
  // Some templates render the history differently once more has been said. The turn then begins at the first
  // character that changes when the turn's content is replaced.
  Data changed = messages;
  changed[turn] = message("assistant", kMarker);
  return std::ranges::mismatch(text, render(changed, false)).in1 - text.begin();
}

// How many tokens of `whole` lie wholly within the text of `beginning`. Tokenized by itself, the beginning
// may end in other tokens than it has within the whole.
int64_t tokens_within(const std::vector<int32_t>& beginning, const std::vector<int32_t>& whole,
                      const Tokenizer& tokenizer) {
  auto [own, shared] = std::ranges::mismatch(beginning, whole);
  size_t bytes = 0;
  for (; own != beginning.end(); ++own) bytes += tokenizer.bytes_of(*own).size();
  for (; shared != whole.end() && tokenizer.bytes_of(*shared).size() <= bytes; ++shared)
    bytes -= tokenizer.bytes_of(*shared).size();
  return shared - whole.begin();
}

}  // namespace

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, const std::optional<std::string>& source)
    : tokenizer_(tokenizer) {
  const std::optional<std::string>& text = source ? source : tokenizer.parts().chat_template;
  if (!text)
    refuse("{} has no chat template. Use a chat model, or for training set model.data.chat_template",
           tokenizer.parts().name);
  std::string probe;
  try {
    template_ = std::make_unique<jinja::Template>(*text);
    probe =
        Renderer{*template_, tokenizer}(Data::array({message("user", "Hello"), message("assistant", kMarker),
                                                     message("user", kMarker), message("assistant", "Bye")}),
                                        false);
  } catch (const InputError& error) {
    refuse("braid cannot reproduce the chat template of {}: {}. {}", tokenizer.parts().name, error.what(),
           kWayOut);
  }
  // The stop token is the first special token between the probe's first answer and its next question.
  const size_t answer = std::min(probe.find(kMarker), probe.size());
  const std::vector<int32_t> after =
      tokenizer.encode(std::string_view(probe).substr(answer, probe.rfind(kMarker) - answer));
  const auto stop = std::ranges::find_if(after, [&](int32_t id) { return tokenizer.is_special(id); });
  if (stop == after.end())
    refuse("the chat template of {} ends the assistant's turn with no special token. {}",
           tokenizer.parts().name, kWayOut);
  stop_token_ = *stop;
}

ChatTemplate::~ChatTemplate() = default;

std::vector<int32_t> ChatTemplate::prompt(const std::string& question,
                                          const std::optional<std::string>& system) const {
  Data messages = Data::array();
  if (system) messages.push_back(message("system", *system));
  messages.push_back(message("user", question));
  return tokenizer_.encode(Renderer{*template_, tokenizer_}(messages, true));
}

// The text is tokenized whole, as transformers does it. A token that straddles the start of a turn is scored.
ScoredTokens ChatTemplate::example(std::string_view example) const {
  const Data record = parse_example(example);
  const Data messages = checked_messages(record.at("messages"));
  const Renderer render{*template_, tokenizer_, record.value("tools", Data())};
  const std::string text = render(messages, false);
  ScoredTokens tokens{.ids = tokenizer_.encode(text)};
  tokens.labels.assign(tokens.ids.size(), kUnscored);

  for (int64_t turn = 0; turn < std::ssize(messages); ++turn) {
    if (messages[turn]["role"] != "assistant") continue;
    const std::vector<int32_t> before =
        tokenizer_.encode(std::string_view(text).substr(0, turn_start(render, messages, turn, text)));
    auto at = tokens.ids.begin() + tokens_within(before, tokens.ids, tokenizer_);
    const auto stop = std::find(at, tokens.ids.end(), stop_token_);
    for (; at != tokens.ids.end() && at <= stop; ++at) tokens.labels[at - tokens.ids.begin()] = *at;
  }
  return tokens;
}

}  // namespace braid

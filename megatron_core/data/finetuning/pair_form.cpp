#include "megatron_core/data/finetuning/pair_form.h"

#include <algorithm>
#include <array>

#include "megatron_core/autograd/micro_batch.h"
#include "megatron_core/data/finetuning/chat_forms.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"
#include "megatron_core/text/chat/conversation.h"

namespace braid {
namespace {

constexpr std::array kAnswerFields{"chosen", "rejected"};
constexpr const char* kPairAdvice = "With model.objective=dpo, each record has 'chosen' and 'rejected'";

struct PairTokens {
  std::vector<int32_t> prompt;
  std::array<std::vector<int32_t>, 2> wholes;
};

// The field with the prompt; empty if both answers begin with it.
std::string prompt_field(const Fields& record) {
  for (const char* name : {"prompt", "conversations", "instruction", "question"}) {
    if (record.has(name)) return name;
  }
  return "";
}

std::string prompt_text(Fields& record, const std::string& name) {
  const std::string input = name == "instruction" ? record.text_if_any("input") : "";
  return record.text(name) + (input.empty() ? "" : "\n" + input);
}

bool is_chat(const OrderedJson& field) { return field.is_object() || holds_messages(field); }

PairTokens pair_from_texts(Fields& record, const PairFormat& format, const Tokenizer& tokenizer) {
  const std::string name = prompt_field(record);
  std::string prompt = name.empty() ? "" : prompt_text(record, name);
  const std::array wholes{prompt + record.text("chosen", kPairAdvice),
                          prompt + record.text("rejected", kPairAdvice)};
  if (name.empty()) {
    size_t shared = std::ranges::mismatch(wholes[0], wholes[1]).in1 - wholes[0].begin();
    while (shared > 0 && continues_character(wholes[0][shared])) --shared;
    prompt = wholes[0].substr(0, shared > 0 && wholes[0][shared - 1] == ' ' ? shared - 1 : shared);
  }
  // Text that has its own BOS or EOS does not get a second.
  const auto encode = [&](const std::string& text, bool ends) {
    std::vector<int32_t> ids = tokenizer.encode(text);
    if (std::ranges::mismatch(format.opening, ids).in1 != format.opening.end())
      ids.insert(ids.begin(), format.opening.begin(), format.opening.end());
    if (ends && (ids.empty() || ids.back() != tokenizer.end_of_document()))
      ids.push_back(tokenizer.end_of_document());
    return ids;
  };
  return {encode(prompt, false), {encode(wholes[0], format.add_eos), encode(wholes[1], format.add_eos)}};
}

// Whether an answer's messages are the whole conversation, and so repeat any prompt that the record has.
bool repeats_prompt(Fields& record, std::set<std::string>& notes) {
  if (!is_chat(record.peek("chosen"))) return false;
  Conversation answer;
  add_messages(record, "chosen", false, answer, notes);
  return answer.messages.front()["role"] == "user" || answer.messages.front()["role"] == "system";
}

PairTokens pair_from_chat(Fields& record, const ChatTemplate& chat, std::set<std::string>& notes) {
  const bool is_whole = repeats_prompt(record, notes);
  const std::string name = prompt_field(record);
  Conversation prompt = start_conversation(record);
  if (!is_whole && name.empty()) refuse("the pair has no 'prompt', and its answers do not begin with one");
  if (!is_whole && holds_messages(record.peek(name))) {
    add_messages(record, name, true, prompt, notes);
  } else if (!is_whole) {
    add_history(record, prompt);
    prompt.add("user", prompt_text(record, name));
  }
  std::array wholes{prompt, prompt};
  PairTokens tokens;
  for (size_t side = 0; side < wholes.size(); ++side) {
    const char* field = kAnswerFields[side];
    is_chat(record.peek(field)) ? add_messages(record, field, false, wholes[side], notes)
                                : wholes[side].add("assistant", record.text(field, kPairAdvice));
    tokens.wholes[side] = chat.example(wholes[side], notes).ids;
  }
  if (is_whole) {
    const OrderedJson &chosen = wholes[0].messages, &rejected = wholes[1].messages;
    prompt.messages = OrderedJson::array();
    for (size_t i = 0; i + 1 < std::min(chosen.size(), rejected.size()) && chosen[i] == rejected[i]; ++i)
      prompt.messages.push_back(chosen[i]);
    if (prompt.messages.empty())
      refuse("'chosen' and 'rejected' do not begin with the same message, so they have no prompt in common");
    prompt.is_scored.assign(prompt.messages.size(), false);
    if (!name.empty() && record.peek(name) == prompt.messages.back()["content"]) record.take(name);
  }
  tokens.prompt = chat.prompt(prompt);
  return tokens;
}

}  // namespace

std::vector<ScoredTokens> read_pair(Fields& record, const PairFormat& format, const Tokenizer& tokenizer,
                                    const ChatTemplate& chat, std::set<std::string>& notes) {
  const std::string name = prompt_field(record);
  const bool has_messages =
      is_chat(record.peek("chosen")) || is_chat(record.peek("rejected")) || holds_messages(record.peek(name));
  const auto [prompt, wholes] =
      has_messages || format.applies_chat_template.value_or(name == "instruction" && chat.exists())
          ? pair_from_chat(record, chat, notes)
          : pair_from_texts(record, format, tokenizer);
  int64_t shared = std::ssize(prompt);
  for (const std::vector<int32_t>& ids : wholes)
    shared = std::min<int64_t>(shared, std::ranges::mismatch(prompt, ids).in1 - prompt.begin());
  std::vector<ScoredTokens> answers;
  for (const std::vector<int32_t>& ids : wholes)
    std::fill_n(answers.emplace_back(ScoredTokens{ids, ids}).labels.begin(), shared, kUnscored);
  return answers;
}

}  // namespace braid

#include "megatron_core/text/chat/turns.h"

#include <algorithm>

#include "megatron_core/support/text.h"

namespace braid::chat {
namespace {

using jinja::Mark;

// Fields that name a message or link it to another. A template may print them in a turn's header.
bool is_label(const std::string& field) { return field == "name" || field == "id" || field.ends_with("_id"); }

// The marks of the conversation's own words, in order. A word that the template prints again, as it may
// print a tool's name before the tool's result, counts only the first time.
std::vector<Mark> own_words(const Rendered& rendered) {
  std::set<std::pair<int, std::string_view>> seen;
  std::vector<Mark> words;
  for (const Mark& mark : rendered.text.marks) {
    if (mark.origin == jinja::kGenerated || is_label(rendered.origins[mark.origin].field)) continue;
    if (seen.emplace(mark.origin,
                     std::string_view(rendered.text.chars).substr(mark.begin, mark.end - mark.begin))
            .second)
      words.push_back(mark);
  }
  return words;
}

class TurnFinder {
 public:
  TurnFinder(const Renderer& renderer, const Conversation& conversation, const Rendered& whole)
      : renderer_(renderer),
        conversation_(conversation),
        whole_(whole),
        text_(whole.text.chars),
        words_(own_words(whole)) {}

  // A generation block belongs to the message of its first word; an empty one to the message after the last
  // word.
  std::vector<Range> generated_spans() const {
    std::vector<Range> spans;
    for (const Mark& block : whole_.text.marks) {
      if (block.origin != jinja::kGenerated) continue;
      const auto word = std::ranges::lower_bound(words_, block.begin, {}, &Mark::begin);
      const bool has_words = word != words_.end() && word->begin < block.end;
      const int64_t message = has_words                ? message_of(*word)
                              : word == words_.begin() ? 0
                                                       : message_of(*(word - 1)) + 1;
      const bool is_answer =
          message >= 0 && message < std::ssize(conversation_.messages) && role_of(message) == "assistant";
      if (!is_answer || conversation_.is_scored[message])
        spans.push_back({static_cast<int64_t>(block.begin), static_cast<int64_t>(block.end)});
    }
    return spans;
  }

  std::vector<Range> turn_spans() {
    // For each message, its words as a range in `words_`.
    std::vector<Range> places(conversation_.messages.size());
    for (int64_t i = 0; i < std::ssize(words_); ++i) {
      if (const int64_t message = message_of(words_[i]); message >= 0)
        places[message] = {places[message].size() == 0 ? i : places[message].begin, i + 1};
    }
    std::vector<Range> spans;
    int64_t words_so_far = 0;
    for (int64_t message = 0; message < std::ssize(places); ++message) {
      const Range place = places[message].size() > 0 ? places[message] : Range{words_so_far, words_so_far};
      words_so_far = std::max(words_so_far, place.end);
      // A turn whose words the template drops is not scored: it would teach the model to say nothing.
      if (!conversation_.is_scored[message] || (place.size() == 0 && !is_empty(message))) continue;
      const size_t begin = start_of(message, place);
      const size_t end =
          end_of(message, place.size() > 0 ? words_[place.end - 1].end : begin, begin_of_word(place.end));
      if (end > begin) spans.push_back({static_cast<int64_t>(begin), static_cast<int64_t>(end)});
    }
    return spans;
  }

 private:
  int64_t message_of(const Mark& word) const { return whole_.origins[word.origin].message; }
  std::string role_of(int64_t message) const {
    return message < 0 ? "" : conversation_.messages[message].at("role");
  }
  size_t begin_of_word(int64_t index) const {
    return index < std::ssize(words_) ? words_[index].begin : text_.size();
  }

  bool is_empty(int64_t message) const {
    const auto own = std::ranges::equal_range(whole_.origins, message, {}, &Origin::message);
    return std::ranges::all_of(own, is_label, &Origin::field);
  }

  // What the template writes after the last word of the first `count` messages. Nothing if the template
  // rejects so short a conversation.
  std::optional<std::string> tail_of(int64_t count, bool prompts_assistant) const {
    try {
      const Rendered part = renderer_.render(conversation_, count, prompts_assistant);
      const std::vector<Mark> words = own_words(part);
      return part.text.chars.substr(words.empty() ? 0 : words.back().end);
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  // Turns with the same text around them have the same tails, so an ordinary chat is rendered only a few
  // times.
  const std::optional<std::string>& tail_near(std::string_view gap, int64_t count, bool prompts_assistant) {
    const auto [entry, is_new] = tails_.try_emplace({gap, role_of(count - 1), prompts_assistant});
    if (is_new) entry->second = tail_of(count, prompts_assistant);
    return entry->second;
  }

  size_t start_of(int64_t message, Range place) {
    const size_t from = place.begin > 0 ? words_[place.begin - 1].end : 0;
    const std::string_view gap = text_.substr(from, begin_of_word(place.begin) - from);
    // Messages with no words lie within one gap, so the gap does not tell them apart.
    const std::optional<std::string> prompt =
        place.size() > 0 ? tail_near(gap, message, true) : tail_of(message, true);
    if (!prompt) return from + gap.size();
    if (text_.substr(from).starts_with(*prompt)) return from + prompt->size();
    // The template writes a turn of the history otherwise than it prompts for one.
    if (place.size() > 0 && whole_.origins[words_[place.begin].origin].field == "content")
      return from + gap.size();
    const std::string_view shared(gap.begin(), std::ranges::mismatch(gap, *prompt).in1);
    return from + (shared.find_last_of(" \n>]") + 1);
  }

  // The text from `from` to `to` is the template's own, so a stop token's text in an answer ends nothing.
  size_t end_of(int64_t message, size_t from, size_t to) {
    const std::string_view gap = text_.substr(from, std::max(from, to) - from);
    size_t end = std::string_view::npos;
    for (const int32_t id : renderer_.closing_tokens()) {
      const std::string token = renderer_.tokenizer().bytes_of(id);
      if (const size_t at = gap.find(token); at != std::string_view::npos)
        end = std::min(end, at + token.size());
    }
    if (end != std::string_view::npos) return from + end;
    if (to == text_.size() && message + 1 == std::ssize(conversation_.messages)) return to;
    const std::string tail = tail_near(gap, message + 1, false).value_or("");
    return from + (std::ranges::mismatch(gap, tail).in1 - gap.begin());
  }

  const Renderer& renderer_;
  const Conversation& conversation_;
  const Rendered& whole_;
  std::string_view text_;
  std::vector<Mark> words_;
  std::map<std::tuple<std::string_view, std::string, bool>, std::optional<std::string>> tails_;
};

// Whether the content has reasoning before a </think>, and the rendering has less of the content than that.
bool loses_reasoning(const OrderedJson& content, size_t bytes_rendered) {
  if (!content.is_string()) return false;
  const std::string_view text = content.get_ref<const std::string&>();
  const size_t close = text.find("</think>");
  if (close == std::string_view::npos) return false;
  const size_t reasoning = trim(replace_all(text.substr(0, close), "<think>", "")).size();
  return reasoning > 0 && bytes_rendered < reasoning + trim(text.substr(text.rfind("</think>") + 8)).size();
}

// Numbers and flags leave no marks in the text, so only their names can be looked for in the template.
std::set<std::string> describe_unused_settings(const Renderer& renderer, const Conversation& conversation) {
  std::set<std::string> losses;
  for (const OrderedJson& message : conversation.messages) {
    for (const auto& item : message.items()) {
      const bool has_no_words = item.value().is_number() || item.value().is_boolean();
      if (has_no_words && !is_label(item.key()) && !renderer.mentions(item.key()))
        losses.insert(fmt::format("the chat template does not use a message's '{}'", item.key()));
    }
  }
  for (const OrderedJson* options : {&renderer.options(), &conversation.options}) {
    for (const auto& item : options->items()) {
      if (!renderer.mentions(item.key()))
        losses.insert(fmt::format("the chat template does not use '{}' of chat_template_kwargs", item.key()));
    }
  }
  return losses;
}

}  // namespace

std::vector<Range> scored_spans(const Renderer& renderer, const Conversation& conversation,
                                const Rendered& whole) {
  TurnFinder finder(renderer, conversation, whole);
  return renderer.has_generation_blocks() ? finder.generated_spans() : finder.turn_spans();
}

std::set<std::string> describe_losses(const Renderer& renderer, const Conversation& conversation,
                                      const Rendered& whole) {
  std::map<std::tuple<int64_t, std::string, int64_t>, size_t> bytes_rendered;
  const auto entry = [&](const Origin& origin) -> size_t& {
    return bytes_rendered[{origin.message, origin.field, origin.call}];
  };
  for (const Origin& origin : whole.origins) entry(origin);
  for (const Mark& mark : whole.text.marks) {
    if (mark.origin != jinja::kGenerated) entry(whole.origins[mark.origin]) += mark.end - mark.begin;
  }
  std::set<std::string> losses = describe_unused_settings(renderer, conversation);
  for (const auto& [place, bytes] : bytes_rendered) {
    const auto& [index, field, call] = place;
    if (index < 0) {
      if (bytes == 0) losses.insert(fmt::format("the chat template leaves out the record's '{}'", field));
      continue;
    }
    const OrderedJson& message = conversation.messages[index];
    const std::string role = message.at("role");
    if (field == "content" && conversation.is_scored[index] && loses_reasoning(message.at(field), bytes)) {
      losses.insert("the chat template cuts the reasoning, up to </think>, from an answer that is trained");
    } else if (bytes == 0 && call > 0) {
      losses.insert("the chat template leaves out tool calls after a message's first");
    } else if (bytes == 0 && (!is_label(field) || (field == "name" && role != "tool"))) {
      losses.insert(
          fmt::format("the chat template leaves out '{}' of a message with the role {}", field, role));
    }
  }
  return losses;
}

}  // namespace braid::chat

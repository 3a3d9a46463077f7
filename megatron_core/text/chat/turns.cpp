#include "megatron_core/text/chat/turns.h"

#include <algorithm>
#include <set>

namespace braid::chat {
namespace {

using jinja::Mark;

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
    Stretch stretch;
    for (int64_t message = 0; message < std::ssize(places); ++message) {
      const Range place = places[message].size() > 0 ? places[message] : Range{words_so_far, words_so_far};
      words_so_far = std::max(words_so_far, place.end);
      if (place.size() > 0) {
        stretch = {words_[place.end - 1].end, role_of(message)};
      } else {
        stretch.messages += conversation_.messages[message].dump();
      }
      // A turn whose words the template drops is not scored: it would teach the model to say nothing.
      if (!conversation_.is_scored[message] || (place.size() == 0 && !is_empty(message))) continue;
      const Range span = place.size() > 0 ? span_of(message, place) : span_of_empty(message, place, stretch);
      if (span.size() > 0) spans.push_back(span);
    }
    return spans;
  }

 private:
  // The messages with no words since the last word, or since the start of the last empty turn.
  struct Stretch {
    size_t begin = 0;  // in the text
    std::string messages;
  };
  // Where an empty turn lay after the start of its stretch, and the text up to its end.
  struct EmptyTurn {
    Range span;
    std::string_view text;
  };

  Range span_of(int64_t message, Range place) {
    const size_t begin = start_of(message, place);
    const size_t end =
        end_of(message, place.size() > 0 ? words_[place.end - 1].end : begin, begin_of_word(place.end));
    return {static_cast<int64_t>(begin), static_cast<int64_t>(end)};
  }

  // Finding an empty turn takes a rendering of all before it. So a turn is taken to lie where an earlier one
  // did, if the same messages and the same text lead up to both.
  Range span_of_empty(int64_t message, Range place, Stretch& stretch) {
    const std::string_view rest = text_.substr(stretch.begin);
    const auto begin = static_cast<int64_t>(stretch.begin);
    const auto known = empty_turns_.find(stretch.messages);
    const bool is_known = known != empty_turns_.end() && rest.starts_with(known->second.text) &&
                          message + 1 < std::ssize(conversation_.messages);
    const Range span = is_known ? known->second.span.shifted(begin) : span_of(message, place);
    if (span.begin >= begin)
      empty_turns_[stretch.messages] = {span.shifted(-begin), rest.substr(0, span.end - begin)};
    stretch = {static_cast<size_t>(span.begin)};
    return span;
  }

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
  std::map<std::string, EmptyTurn> empty_turns_;  // by the messages of their stretches
};

}  // namespace

std::vector<Range> scored_spans(const Renderer& renderer, const Conversation& conversation,
                                const Rendered& whole) {
  TurnFinder finder(renderer, conversation, whole);
  return renderer.has_generation_blocks() ? finder.generated_spans() : finder.turn_spans();
}

}  // namespace braid::chat

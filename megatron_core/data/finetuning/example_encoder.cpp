#include "megatron_core/data/finetuning/example_encoder.h"

#include <algorithm>

#include "megatron_core/autograd/micro_batch.h"
#include "megatron_core/data/finetuning/chat_forms.h"
#include "megatron_core/data/finetuning/pair_form.h"
#include "megatron_core/data/finetuning/tokenized_form.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

constexpr std::string_view kOtherForms =
    "Name its fields in prompt_template, or give 'messages', 'prompt' and 'completion', 'instruction' and "
    "'output', 'text', or 'input_ids' and 'labels'";

std::string take_answer(Fields& record, const std::string& name, std::string_view advice, Example& example) {
  std::string text = record.text(name, advice);
  if (record.peek(name).is_number_float() && text.ends_with(".0"))
    example.outcome.notes.insert("the answer is a number such as 1.0, and keeps its \".0\"");
  return text;
}

[[noreturn]] void refuse_pair() {
  refuse(
      "'chosen' and 'rejected' make a preference pair, which model.objective=dpo trains on; to train on the "
      "chosen answers alone, name their field in prompt_template");
}

// A record with `text` and some of a template's fields is a broken example of that template, not running
// text.
bool has_part_of_template(const Fields& record, const ExampleFormat& format) {
  return std::ranges::any_of(format.fragments,
                             [&](const TemplateFragment& fragment) { return record.has(fragment.field); });
}

// A virtual token is never predicted.
int32_t as_label(int32_t id) { return id < 0 ? kUnscored : id; }

bool has_target(const ScoredTokens& tokens) {
  return tokens.labels.size() > 1 && std::any_of(tokens.labels.begin() + 1, tokens.labels.end(),
                                                 [](int32_t label) { return label != kUnscored; });
}

// The first token is never predicted, so it is no part of an answer.
Range last_scored_run(const std::vector<int32_t>& labels) {
  Range run{0, std::ssize(labels)};
  while (run.end > 0 && labels[run.end - 1] == kUnscored) --run.end;
  for (run.begin = run.end; run.begin > 1 && labels[run.begin - 1] != kUnscored;) --run.begin;
  return run;
}

// The text without its last `count` tokens, cut at a whole character. Empty if the text has no more
// than `count` tokens.
std::string without_last_tokens(const std::string& text, int64_t count, const Tokenizer& tokenizer) {
  const std::vector<int32_t> ids = tokenizer.encode_following(text);
  if (count >= std::ssize(ids)) return "";
  size_t size = text.size();
  for (const int32_t id : std::span(ids).last(count))
    size -= std::min(size, std::max<size_t>(1, tokenizer.bytes_of(id).size()));
  while (size > 0 && continues_character(text[size])) --size;
  return text.substr(0, size);
}

}  // namespace

Example ExampleEncoder::encode(const Record& source) const {
  Example example{.outcome = {.place = source.place}};
  example.outcome.attempt(format_.bad_records, [&] {
    Fields record(source);
    reading(source.place, [&] {
      if (format_.reads_pairs) {
        const PairFormat pair{format_.applies_chat_template, opening(), format_.add_eos};
        example.segments = read_pair(record, pair, tokenizer_, chat_, example.outcome.notes);
      }
      const bool is_as_given = !format_.reads_pairs && read_form(record, example);
      for (const ScoredTokens& segment : example.segments) {
        const auto outside =
            std::ranges::find_if(segment.ids, [&](int32_t id) { return id >= format_.vocabulary_size; });
        if (outside != segment.ids.end())
          refuse("the tokenizer gives the id {}, outside the model's vocabulary of {}", *outside,
                 format_.vocabulary_size);
      }
      if (format_.reads_pairs) return finish_pair(example);
      const bool has_task = !format_.prompts.tasks.empty();
      finish(example,
             has_task ? format_.prompts.task(example.task).settings().answer_only_loss
                      : is_as_given || format_.answer_only,
             is_as_given);
    });
    record.note_unused(example.outcome.notes);
  });
  if (example.outcome.error.empty()) return example;
  return {.skipped = Example::Skipped::Bad, .outcome = std::move(example.outcome)};
}

bool ExampleEncoder::read_form(Fields& record, Example& example) const {
  const bool fills_template = std::ranges::all_of(format_.fragments, [&](const TemplateFragment& fragment) {
    return fragment.field.empty() || record.has(fragment.field);
  });
  const bool takes_template = fills_template && format_.is_template_set;
  if (!format_.prompts.tasks.empty()) {
    from_task(record, example);
  } else if (!takes_template && record.has("input_ids")) {
    example.segments = read_tokenized(record, format_.vocabulary_size);
    return true;
  } else if (const char* name = messages_field(record); !takes_template && name != nullptr) {
    Conversation conversation = start_conversation(record);
    add_messages(record, name, false, conversation, example.outcome.notes);
    if (record.has("rejected") && !record.has("messages")) refuse_pair();
    example.segments = {chat_.example(conversation, example.outcome.notes)};
  } else if (!takes_template && record.has("instruction") && record.has("output")) {
    from_alpaca(record, example);
  } else if (!fills_template && record.has("prompt") && record.has("completion")) {
    from_completion(record, example);
  } else if (!fills_template && record.has("chosen") && record.has("rejected")) {
    refuse_pair();
  } else if (!fills_template && record.has("text") && !has_part_of_template(record, format_)) {
    from_parts({{tokenizer_.encode(record.text("text"))}}, example);
    if (is_empty_text(record.peek("text"))) example.segments.clear();
  } else {
    from_template(record, example);
  }
  return false;
}

// Adds the leading virtual tokens, makes the question and truncates. On entry only the example's answers are
// scored; without `answer_only`, all its text is scored afterwards.
void ExampleEncoder::finish(Example& example, bool answer_only, bool is_as_given) const {
  // `from_parts` has stored the answer already, as it was before any field was shortened.
  const std::optional<Question> given = std::exchange(example.question, std::nullopt);
  const bool had_target = std::ranges::any_of(example.segments, has_target);
  int64_t length = 0, uncut_length = 0;
  for (auto& [ids, labels] : example.segments) {
    ids = format_.prompts.with_leading(ids);
    labels.insert(labels.begin(), format_.prompts.leading, kUnscored);
    if (const Range answer = last_scored_run(labels); format_.makes_questions && answer.size() > 0) {
      const auto start = ids.begin() + answer.begin;
      example.question = {{ids.begin(), start},
                          given ? given->answer : std::vector(start, start + answer.size()),
                          example.task};
    }
    uncut_length += std::ssize(ids);
    ids.resize(std::min(std::ssize(ids), format_.max_length - length));
    labels.resize(ids.size());
    length += std::ssize(ids);
    if (!answer_only) std::ranges::transform(ids, labels.begin(), as_label);
  }
  example.whole_length = std::max(example.whole_length, uncut_length);
  example.truncated = example.truncated || length < uncut_length;
  std::erase_if(example.segments, [](const ScoredTokens& segment) { return segment.ids.size() < 2; });

  using enum Example::Skipped;
  const bool is_kept = is_as_given && !example.truncated && !example.segments.empty();
  if (length > 0 && length < format_.min_length) {
    example.skipped = TooShort;
    example.question.reset();
  } else if (!is_kept && std::ranges::none_of(example.segments, has_target)) {
    example.skipped = had_target && example.truncated ? TooLong : NothingToScore;
  }
  if (example.skipped != No) example.segments.clear();
}

// Each answer has the whole length to itself, and a pair is skipped if either is.
void ExampleEncoder::finish_pair(Example& example) const {
  for (ScoredTokens& answer : std::exchange(example.segments, {})) {
    Example alone{.segments = {std::move(answer)}};
    finish(alone, true, false);
    example.whole_length = std::max(example.whole_length, alone.whole_length);
    example.truncated = example.truncated || alone.truncated;
    if (alone.skipped != Example::Skipped::No) example.skipped = alone.skipped;
    std::ranges::move(alone.segments, std::back_inserter(example.segments));
  }
  if (example.skipped != Example::Skipped::No) {
    example.segments.clear();
  } else if (example.segments.front().ids == example.segments.back().ids) {
    example.outcome.notes.insert(
        "'chosen' and 'rejected' are the same within max_seq_length, so the pair teaches nothing");
  }
}

void ExampleEncoder::from_template(Fields& record, Example& example) const {
  std::vector<std::string> texts;
  for (const auto& [text, field] : std::span(format_.fragments).first(format_.fragments.size() - 1))
    texts.push_back(text + (field.empty() ? "" : record.text(field, kOtherForms)));
  const std::string answer = take_answer(record, format_.fragments.back().field, kOtherForms, example);
  if (format_.applies_chat_template == true) {
    from_exchange(record, join(texts, ""), answer, example);
    return;
  }
  texts.push_back(format_.fragments.back().text + answer);
  std::vector<Part> parts;
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string& field = format_.fragments[i].field;
    parts.push_back({tokenizer_.encode_following(texts[i]),
                     format_.truncation_fields.empty()
                         ? !field.empty() && i + 1 < texts.size()
                         : std::ranges::count(format_.truncation_fields, field) > 0});
  }
  from_parts(std::move(parts), example);
}

// Two texts are tokenized together, as TRL does it. A token that straddles their join belongs to the
// completion.
void ExampleEncoder::from_completion(Fields& record, Example& example) const {
  const bool has_messages = holds_messages(record.peek("prompt"));
  if (has_messages || holds_messages(record.peek("completion"))) {
    Conversation conversation = start_conversation(record);
    for (const auto& [name, role] : {std::pair{"prompt", "user"}, {"completion", "assistant"}}) {
      if (holds_messages(record.peek(name))) {
        add_messages(record, name, std::string_view(name) == "prompt", conversation, example.outcome.notes);
      } else {
        conversation.add(role, record.text(name));
      }
    }
    example.segments = {chat_.example(conversation, example.outcome.notes)};
    return;
  }
  const std::string prompt = record.text("prompt");
  const std::string completion = take_answer(record, "completion", "", example);
  if (format_.applies_chat_template == true) {
    from_exchange(record, prompt, completion, example);
    return;
  }
  std::vector<Range> spans{{std::ssize(prompt), std::ssize(prompt) + std::ssize(completion)}};
  const std::vector<int32_t> ids = tokenizer_.encode_with_spans(prompt + completion, spans);
  const auto start = ids.begin() + spans.front().begin;
  from_parts({{{ids.begin(), start}, true}, {{start, ids.end()}}}, example);
}

void ExampleEncoder::from_alpaca(Fields& record, Example& example) const {
  const std::string question = on_lines({record.text("instruction"), record.text_if_any("input")});
  const std::string answer = take_answer(record, "output", "", example);
  if (format_.applies_chat_template.value_or(chat_.exists())) {
    from_exchange(record, question, answer, example);
    return;
  }
  from_parts({{tokenizer_.encode_following(on_lines({record.text_if_any("system"), question})), true},
              {tokenizer_.encode_following(" " + answer)}},
             example);
}

void ExampleEncoder::from_exchange(Fields& record, const std::string& question, const std::string& answer,
                                   Example& example) const {
  Conversation conversation = format_.conversation_with(record, question);
  conversation.add("assistant", answer);
  example.segments = {chat_.example(conversation, example.outcome.notes)};
}

void ExampleEncoder::from_parts(std::vector<Part> parts, Example& example) const {
  // Text that has its own BOS or EOS does not get a second.
  std::vector<int32_t> ids = opening();
  if (std::ranges::mismatch(ids, parts.front().ids).in1 == ids.end()) ids.clear();
  std::vector<int32_t>& answer = parts.back().ids;
  if (format_.add_eos && (answer.empty() || answer.back() != tokenizer_.end_of_document()))
    answer.push_back(tokenizer_.end_of_document());
  if (format_.makes_questions) example.question = {.answer = answer};

  example.whole_length = format_.prompts.leading + std::ssize(ids);
  for (const Part& part : parts) example.whole_length += std::ssize(part.ids);
  example.truncated = shorten(parts, example.whole_length - format_.max_length);
  for (const Part& part : parts) ids.insert(ids.end(), part.ids.begin(), part.ids.end());
  std::vector<int32_t> labels = ids;
  std::fill(labels.begin(), labels.end() - std::ssize(answer), kUnscored);
  example.segments = {{std::move(ids), std::move(labels)}};
}

void ExampleEncoder::from_task(Fields& record, Example& example) const {
  const Task& task = format_.prompts.task(record.text("taskname", "It chooses among task_templates"));
  const std::string advice = fmt::format("The template of '{}' uses it", task.name());
  TaskFields fields{{task.answer_field(), take_answer(record, task.answer_field(), advice, example)}};
  for (const std::string& name : task.question_fields()) fields[name] = record.text(name, advice);

  example.task = task.name();
  std::vector<int32_t> ids;
  const auto excess = [&] {
    ids = task.encode(fields, tokenizer_, opening());
    if (format_.add_eos && ids.back() != tokenizer_.end_of_document())
      ids.push_back(tokenizer_.end_of_document());
    example.whole_length = std::max(example.whole_length, std::ssize(ids));
    return std::ssize(ids) - format_.max_length;
  };
  // A cut can change how the tokens beside it merge, so the length is checked again.
  const std::optional<std::string>& shrinking = task.settings().truncate_field;
  for (int64_t over = excess(); over > 0 && shrinking; over = excess()) {
    const std::string shorter = without_last_tokens(fields[*shrinking], over, tokenizer_);
    if (shorter.empty()) break;
    fields[*shrinking] = shorter;
    example.truncated = true;
  }

  // A token that joins the question's end to the answer's start belongs to the answer.
  fields.erase(task.answer_field());
  const auto answer = std::ranges::mismatch(ids, task.encode(fields, tokenizer_, opening())).in1;
  std::vector<int32_t> labels(answer - ids.begin(), kUnscored);
  std::transform(answer, ids.end(), std::back_inserter(labels), as_label);
  example.segments = {{std::move(ids), std::move(labels)}};
}

// Takes the excess tokens off the truncation fields, always from the longest field. If the fields cannot lose
// that many and keep a token each, they stay whole, and the example loses its end instead.
bool ExampleEncoder::shorten(std::vector<Part>& parts, int64_t excess) const {
  std::vector<int64_t> kept(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) kept[i] = parts[i].may_shrink ? std::ssize(parts[i].ids) : 0;
  for (int64_t removed = 0; removed < excess; ++removed) {
    if (--*std::ranges::max_element(kept) < 1) return false;
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (kept[i] == 0) continue;
    std::vector<int32_t>& ids = parts[i].ids;
    const auto first = ids.begin() + (format_.truncates_left ? 0 : kept[i]);
    ids.erase(first, first + (std::ssize(ids) - kept[i]));
  }
  return excess > 0;
}

}  // namespace braid

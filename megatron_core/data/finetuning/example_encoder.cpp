#include "megatron_core/data/finetuning/example_encoder.h"

#include <algorithm>

#include "megatron_core/autograd/micro_batch.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

constexpr std::string_view kOtherForms =
    "Name its fields in prompt_template, or give 'messages', or 'input_ids' and 'labels'";

std::vector<int32_t> id_list(const Json& record, const char* name, int64_t vocabulary_size,
                             bool may_be_unscored) {
  const Json& list = field_of(record, name, "Give both input_ids and labels");
  if (!list.is_array()) refuse("'{}' must be a list of token ids, and is a JSON {}", name, list.type_name());
  std::vector<int32_t> ids;
  for (const Json& item : list) {
    const int64_t id =
        item.is_number_integer()
            ? item.get<int64_t>()
            : parse_integer(item.is_string() ? item.get<std::string>() : item.dump()).value_or(-1);
    if ((id < 0 || id >= vocabulary_size) && !(may_be_unscored && id == kUnscored)) {
      refuse("'{}' has {:.40}, which is not an id in the vocabulary of {}", name, item.dump(),
             vocabulary_size);
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

bool is_whole_with_point(const Json& field) {
  return field.is_number_float() && field.dump().ends_with(".0");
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

Example ExampleEncoder::encode(const JsonRecord& source) const {
  const Json record = source.parse();
  const bool has_task = !format_.prompts.tasks.empty();
  const bool is_tokenized = !has_task && record.contains("input_ids");
  Example example;
  const std::vector<int32_t>& ids = example.tokens.ids;
  reading(source.place, [&] {
    example = has_task                      ? from_task(record)
              : is_tokenized                ? Example{from_ids(record)}
              : record.contains("messages") ? Example{chat().example(source.text)}
                                            : from_template(record);
    const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id >= format_.vocabulary_size; });
    if (outside != ids.end())
      refuse("the tokenizer gives the id {}, outside the model's vocabulary of {}", *outside,
             format_.vocabulary_size);
  });
  finish(example, has_task ? format_.prompts.task(example.task).settings().answer_only_loss
                           : is_tokenized || format_.answer_only);
  const bool as_given = is_tokenized && !example.truncated && ids.size() > 1;
  if (std::ssize(ids) < format_.min_length) return {};
  return as_given || has_target(example.tokens) ? example : Example{.question = example.question};
}

// Adds the leading virtual tokens, makes the question and truncates. On entry only the example's answers are
// scored; without `answer_only`, all its text is scored afterwards.
void ExampleEncoder::finish(Example& example, bool answer_only) const {
  auto& [ids, labels] = example.tokens;
  ids = format_.prompts.with_leading(ids);
  labels.insert(labels.begin(), format_.prompts.leading, kUnscored);
  // `from_template` has stored the answer already, as it was before any field was shortened.
  const std::optional<Question> given = std::exchange(example.question, std::nullopt);
  if (const Range answer = last_scored_run(labels); format_.makes_questions && answer.size() > 0) {
    const auto start = ids.begin() + answer.begin;
    example.question = {{ids.begin(), start},
                        given ? given->answer : std::vector(start, start + answer.size()),
                        example.task};
  }
  if (std::ssize(ids) > format_.max_length) {
    ids.resize(format_.max_length);
    labels.resize(format_.max_length);
    example.truncated = true;
  }
  if (answer_only) return;
  std::ranges::transform(ids, labels.begin(), as_label);
}

ScoredTokens ExampleEncoder::from_ids(const Json& record) const {
  ScoredTokens tokens{id_list(record, "input_ids", format_.vocabulary_size, false),
                      id_list(record, "labels", format_.vocabulary_size, true)};
  if (tokens.ids.size() != tokens.labels.size()) {
    refuse("there are {} input_ids and {} labels; give them equally long and not shifted", tokens.ids.size(),
           tokens.labels.size());
  }
  if (const Json mask = record.value("attention_mask", Json::array());
      std::count(mask.begin(), mask.end(), 0) > 0) {
    // Padding on the right cannot reach what is scored. Padding anywhere else would be attended to.
    const auto padding = std::find(mask.begin(), mask.end(), 0) - mask.begin();
    if (std::any_of(tokens.labels.begin() + std::min(padding, std::ssize(tokens.labels)), tokens.labels.end(),
                    [](int32_t label) { return label != kUnscored; })) {
      refuse("attention_mask hides tokens at or before a scored label; give the example without padding");
    }
  }
  return tokens;
}

Example ExampleEncoder::from_template(const Json& record) const {
  std::vector<std::vector<int32_t>> fragments;
  int64_t length = 0;
  for (const TemplateFragment& fragment : format_.fragments) {
    fragments.push_back(tokenizer_.encode_following(
        fragment.text + (fragment.field.empty() ? "" : field_text(record, fragment.field, kOtherForms))));
    length += std::ssize(fragments.back());
  }
  // Text that has its own BOS or EOS does not get a second.
  std::vector<int32_t> ids = opening();
  if (std::ranges::mismatch(ids, fragments.front()).in1 == ids.end()) ids.clear();
  if (std::vector<int32_t>& answer = fragments.back();
      format_.add_eos && (answer.empty() || answer.back() != tokenizer_.end_of_document())) {
    answer.push_back(tokenizer_.end_of_document());
    ++length;
  }

  const Question whole{.answer = fragments.back()};
  const bool shortened =
      shorten_fields(fragments, format_.prompts.leading + std::ssize(ids) + length - format_.max_length);
  for (const std::vector<int32_t>& fragment : fragments)
    ids.insert(ids.end(), fragment.begin(), fragment.end());
  std::vector<int32_t> labels = ids;
  std::fill(labels.begin(), labels.end() - std::ssize(fragments.back()), kUnscored);
  return {.tokens = {std::move(ids), std::move(labels)},
          .truncated = shortened,
          .has_point_zero = is_whole_with_point(record[format_.fragments.back().field]),
          .question = format_.makes_questions ? std::optional(whole) : std::nullopt};
}

Example ExampleEncoder::from_task(const Json& record) const {
  const Task& task = format_.prompts.task(field_text(record, "taskname", "It chooses among task_templates"));
  const std::string advice = fmt::format("The template of '{}' uses it", task.name());
  TaskFields fields{{task.answer_field(), field_text(record, task.answer_field(), advice)}};
  for (const std::string& name : task.question_fields()) fields[name] = field_text(record, name, advice);

  Example example{.has_point_zero = is_whole_with_point(record[task.answer_field()]), .task = task.name()};
  auto& [ids, labels] = example.tokens;
  const auto excess = [&] {
    ids = task.encode(fields, tokenizer_, opening());
    if (format_.add_eos && ids.back() != tokenizer_.end_of_document())
      ids.push_back(tokenizer_.end_of_document());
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
  labels.assign(answer - ids.begin(), kUnscored);
  std::transform(answer, ids.end(), std::back_inserter(labels), as_label);
  return example;
}

std::vector<int32_t> ExampleEncoder::opening() const {
  if (!format_.add_bos.has_value()) return tokenizer_.parts().prefix;
  if (!*format_.add_bos) return {};
  return {tokenizer_.parts().bos.value_or(tokenizer_.end_of_document())};
}

// Takes the excess tokens off the truncation fields, always from the longest field. If the fields cannot lose
// that many and keep a token each, they stay whole, and the example loses its end instead.
bool ExampleEncoder::shorten_fields(std::vector<std::vector<int32_t>>& fragments, int64_t excess) const {
  std::vector<int64_t> kept(fragments.size());
  for (size_t i = 0; i < fragments.size(); ++i) {
    const std::string& field = format_.fragments[i].field;
    const bool may_shrink = format_.truncation_fields.empty()
                                ? !field.empty() && i + 1 < fragments.size()
                                : std::ranges::count(format_.truncation_fields, field) > 0;
    kept[i] = may_shrink ? std::ssize(fragments[i]) : 0;
  }
  for (int64_t removed = 0; removed < excess; ++removed) {
    if (--*std::ranges::max_element(kept) < 1) return false;
  }
  for (size_t i = 0; i < fragments.size(); ++i) {
    if (kept[i] == 0) continue;
    const auto first = fragments[i].begin() + (format_.truncates_left ? 0 : kept[i]);
    fragments[i].erase(first, first + (std::ssize(fragments[i]) - kept[i]));
  }
  return excess > 0;
}

const ChatTemplate& ExampleEncoder::chat() const {
  const std::scoped_lock lock(mutex_);
  if (!chat_) chat_ = std::make_unique<ChatTemplate>(tokenizer_, format_.chat_template);
  return *chat_;
}

}  // namespace braid

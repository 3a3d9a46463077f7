#include "megatron_core/data/finetuning/task.h"

#include <algorithm>
#include <numeric>

#include "megatron_core/autograd/micro_batch.h"
#include "megatron_core/support/text.h"
#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {
namespace {

constexpr std::string_view kMarker = "<|VIRTUAL_PROMPT_";
constexpr int64_t kMostTokens = 1 << 20;
constexpr size_t kLongestName = 200;

void append_slots(std::vector<int32_t>& ids, Range slots) {
  for (int64_t slot = slots.begin; slot < slots.end; ++slot) ids.push_back(virtual_token(slot));
}

}  // namespace

void TaskTemplate::declare(const config::Section& task) {
  task.key("taskname", name, "The name by which examples choose this task.");
  task.key("prompt_template", text,
           "Text with a line's {fields}, and VIRTUAL_PROMPT markers anywhere in it.");
  task.key("total_virtual_tokens", total, "The task's virtual tokens. Default: the sum of the splits.")
      .at_least(1)
      .below(kMostTokens);
  task.key("virtual_token_splits", splits,
           "How many virtual tokens each VIRTUAL_PROMPT marker stands for. Default: one marker for all.")
      .at_least(1)
      .below(kMostTokens);
  task.key("truncate_field", truncate_field, "The field that loses its end if an example is too long.");
  task.key("answer_only_loss", answer_only_loss,
           "Score only the answer, not the text before it. Default: model.answer_only_loss.");
  task.key("answer_field", answer_field,
           "The answer's field, which ends the template. Default: the last field.");
}

Task::Task(TaskTemplate settings, int64_t first_slot)
    : settings_(std::move(settings)), slots_{first_slot, first_slot} {
  // A task's name is also used as the name of a folder.
  if (name().empty() || name().size() > kLongestName || name().starts_with('.') ||
      name().find_first_of({"/\0", 2}) != std::string::npos) {
    refuse("'{}' cannot be a taskname, which has 1 to {} bytes, no '/', and no '.' first", name(),
           kLongestName);
  }
  try {
    settle_splits();
    parse();
    find_answer();
  } catch (const InputError& error) {
    refuse("the task '{}': {}", name(), error.what());
  }
}

void Task::settle_splits() {
  std::vector<int64_t>& splits = settings_.splits;
  if (splits.empty() && !settings_.total) refuse("it needs total_virtual_tokens or virtual_token_splits");
  if (splits.empty()) splits = {settings_.total.value_or(0)};
  const int64_t sum = std::accumulate(splits.begin(), splits.end(), int64_t{0});
  if (settings_.total.value_or(sum) != sum) {
    refuse("its virtual_token_splits add up to {}, and total_virtual_tokens is {}", sum,
           settings_.total.value_or(sum));
  }
  settings_.total = sum;
  slots_.end += sum;
}

void Task::parse() {
  const std::vector<int64_t>& splits = settings_.splits;
  std::vector<int> uses(splits.size());
  for (std::string_view rest = settings_.text;;) {
    const size_t marker = rest.find(kMarker);
    for (const TemplateFragment& fragment : cut_at_fields(rest.substr(0, marker)))
      parts_.push_back({fragment});
    if (marker == std::string_view::npos) break;
    rest.remove_prefix(marker + kMarker.size());
    const size_t end = rest.find("|>");
    const int64_t number = parse_integer(rest.substr(0, end)).value_or(-1);
    if (end == std::string_view::npos || !Range{0, std::ssize(splits)}.contains(number)) {
      refuse("its template has {}{:.20}|>, and virtual_token_splits has sizes for the numbers 0 to {}",
             kMarker, rest.substr(0, end), splits.size() - 1);
    }
    const int64_t first = std::accumulate(splits.begin(), splits.begin() + number, slots_.begin);
    parts_.push_back({.slots = {first, first + splits[number]}});
    ++uses[number];
    rest.remove_prefix(end + 2);
  }
  for (size_t number = 0; number < uses.size(); ++number) {
    if (uses[number] != 1)
      refuse("its template must have {}{}|> once, and has it {} times", kMarker, number, uses[number]);
  }
}

void Task::find_answer() {
  answer_ = parts_.size();
  for (size_t index = 0; index < parts_.size(); ++index) {
    if (!parts_[index].fragment.field.empty()) answer_ = index;
  }
  if (answer_ == parts_.size()) refuse("its template has no {{field}}");
  if (settings_.answer_field.value_or(answer_field()) != answer_field() ||
      (settings_.answer_field && answer_ + 1 != parts_.size())) {
    refuse("its template must end with the answer, {{{}}}", settings_.answer_field.value_or(answer_field()));
  }
  const std::vector<std::string> fields = question_fields();
  if (std::ranges::count(fields, answer_field()) > 0)
    refuse("its template gives away the answer: it has {{{}}} twice", answer_field());
  if (const auto& field = settings_.truncate_field; field && std::ranges::count(fields, *field) == 0)
    refuse("its truncate_field is '{}', and the fields before the answer are: {}", *field,
           join(fields, ", "));
}

std::vector<std::string> Task::question_fields() const {
  std::vector<std::string> fields;
  for (size_t index = 0; index < answer_; ++index) {
    const std::string& field = parts_[index].fragment.field;
    if (!field.empty() && std::ranges::count(fields, field) == 0) fields.push_back(field);
  }
  return fields;
}

bool Task::is_prefix() const {
  int64_t next = slots_.begin;
  for (auto part = parts_.begin(); part->slots.size() > 0 && part->slots.begin == next; ++part)
    next = part->slots.end;
  return next == slots_.end;
}

std::vector<int32_t> Task::encode(const TaskFields& fields, const Tokenizer& tokenizer,
                                  std::vector<int32_t> opening) const {
  std::vector<int32_t> ids;
  std::string text;
  const auto end_stretch = [&] {
    if (text.empty()) return;
    const std::vector<int32_t> stretch = tokenizer.encode_following(std::exchange(text, {}));
    // Text that has its own BOS does not get a second.
    if (std::ranges::mismatch(opening, stretch).in1 != opening.end())
      ids.insert(ids.end(), opening.begin(), opening.end());
    opening.clear();
    ids.insert(ids.end(), stretch.begin(), stretch.end());
  };
  for (size_t index = 0; index < (fields.contains(answer_field()) ? parts_.size() : answer_); ++index) {
    const auto& [fragment, slots] = parts_[index];
    if (slots.size() > 0) end_stretch();
    append_slots(ids, slots);
    text += fragment.text + (fragment.field.empty() ? "" : fields.at(fragment.field));
  }
  end_stretch();
  return ids;
}

const Task& VirtualPrompts::task(const std::string& name) const {
  std::vector<std::string> names;
  for (const Task& known : tasks) {
    if (known.name() == name) return known;
    names.push_back(known.name());
  }
  refuse("there is no task '{}'; the tasks that have a prompt are {}", name, join(names, ", "));
}

std::vector<int32_t> VirtualPrompts::with_leading(const std::vector<int32_t>& ids) const {
  std::vector<int32_t> all;
  append_slots(all, {0, leading});
  all.insert(all.end(), ids.begin(), ids.end());
  return all;
}

}  // namespace braid

#include "training/evaluation/asking.h"

#include <algorithm>

#include "megatron_core/data/finetuning/stored_format.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"
#include "models/hf/pretrained.h"
#include "training/saving/saved_model.h"

namespace braid {
namespace {

// Whether a prompt goes into the model's prompt_template. In a chat it does only if training's did.
bool fills_saved_template(const GenerateOptions& options, const SavedModel& model) {
  const ExampleFormat saved = restored_format(model.stored_as.example_format);
  const bool has_template = saved.is_template_set || saved.fragments.size() > 2;
  return has_template && !options.is_raw &&
         (saved.applies_chat_template == true || !(options.chat || is_conversation(saved.prompt_form)));
}

const Task& chosen_task(const GenerateOptions& options, const VirtualPrompts& prompts) {
  if (options.task) return prompts.task(*options.task);
  if (prompts.tasks.size() == 1) return prompts.tasks.front();
  refuse("choose one of the adapter's tasks with --task: {}",
         join(transformed(prompts.tasks, &Task::name), ", "));
}

// --prompt fills the one field that no --field does.
TaskFields fields_for(const std::vector<std::string>& wanted, const GenerateOptions& options,
                      std::string_view owner, std::string_view advice) {
  TaskFields fields = options.fields;
  const auto missing =
      std::ranges::find_if(wanted, [&](const std::string& name) { return !fields.contains(name); });
  if (options.prompt && missing == wanted.end()) refuse("{} has no field left for --prompt{}", owner, advice);
  if (options.prompt) fields[*missing] = *options.prompt;
  if (fields.size() != wanted.size() ||
      !std::ranges::all_of(wanted, [&](const std::string& name) { return fields.contains(name); }))
    refuse("{} takes --field NAME=TEXT for exactly these fields: {}{}", owner, join(wanted, ", "), advice);
  return fields;
}

// The fields of a prompt that is the filled template already, with all of the template's own words. A
// template with no words of its own cannot be recognized.
std::optional<TaskFields> fields_within(std::string_view prompt,
                                        const std::vector<TemplateFragment>& fragments) {
  std::vector<std::string> names, texts{""};  // the template's text before each field, and after the last
  for (const auto& [text, field] : std::span(fragments).first(fragments.size() - 1)) {
    texts.back() += text;
    if (field.empty()) continue;
    names.push_back(field);
    texts.emplace_back();
  }
  if (trim(join(texts, "")).empty() || names.empty() || !prompt.starts_with(texts.front()))
    return std::nullopt;
  prompt.remove_prefix(texts.front().size());
  if (prompt.ends_with(texts.back() + fragments.back().text))
    prompt.remove_suffix(fragments.back().text.size());
  if (!prompt.ends_with(texts.back())) return std::nullopt;
  prompt.remove_suffix(texts.back().size());
  TaskFields fields;
  for (size_t i = 0; i + 1 < names.size(); ++i) {
    const size_t end = prompt.find(texts[i + 1]);
    if (end == std::string_view::npos) return std::nullopt;
    fields[names[i]] = prompt.substr(0, end);
    prompt.remove_prefix(end + texts[i + 1].size());
  }
  fields[names.back()] = prompt;
  return fields;
}

EncodedQuestion encode_fields(const TaskFields& fields, const QuestionEncoder& encoder) {
  Fields record({.text = Json(fields).dump(), .place = "the prompt"});
  return encoder.encode(record);
}

// A prompt that is typed out in full is continued, so what follows it keeps its leading space.
EncodedQuestion fill_template(const GenerateOptions& options, const QuestionEncoder& encoder) {
  const std::vector<TemplateFragment>& fragments = encoder.format().fragments;
  if (const auto typed =
          options.fields.empty() ? fields_within(options.prompt.value_or(""), fragments) : std::nullopt) {
    EncodedQuestion question = encode_fields(*typed, encoder);
    if (!question.is_chat) question.lead.clear();
    return question;
  }
  std::vector<std::string> wanted;
  for (const auto& [text, field] : std::span(fragments).first(fragments.size() - 1)) {
    if (!field.empty() && std::ranges::count(wanted, field) == 0) wanted.push_back(field);
  }
  return encode_fields(
      fields_for(wanted, options, "the model's template", ". --raw sends a prompt as it stands"), encoder);
}

}  // namespace

QuestionEncoder encoder_for(const GenerateOptions& options, const SavedModel& model) {
  ExampleFormat format = restored_format(model.stored_as.example_format);
  format.chat_template = model.stored_as.chat_template;
  format.vocabulary_size = model.stored_as.model.shape().vocabulary_size;
  if (model.adapter) format.prompts = model.adapter->method()->prompts();
  if (options.is_raw) {
    format.applies_chat_template = false;
    format.prompt_form = PromptForm::Unset;
  }
  if (options.chat || (is_conversation(format.prompt_form) && !format.applies_chat_template.has_value()))
    format.applies_chat_template = true;
  if ((options.chat || options.is_raw) && !format.prompts.tasks.empty())
    refuse("{} cannot be used with a task, which has its own template", options.chat ? "--chat" : "--raw");
  if (options.task && format.prompts.tasks.empty())
    refuse("--task needs the final/ of a multi-task prompt-learning run, as MODEL or --adapter");
  if (options.system && format.applies_chat_template != true) refuse("--system needs --chat");
  return {std::move(format), *model.tokenizer, options.task, options.system};
}

EncodedQuestion encode_prompt(const GenerateOptions& options, const SavedModel& model,
                              const QuestionEncoder& encoder) {
  if (const VirtualPrompts& prompts = encoder.format().prompts; !prompts.tasks.empty()) {
    const Task& task = chosen_task(options, prompts);
    EncodedQuestion question = encoder.encode(TaskForm{
        &task, fields_for(task.question_fields(), options, fmt::format("the task '{}'", task.name()), "")});
    question.lead.clear();
    return question;
  }
  if (!options.prompt && options.fields.empty()) refuse("--prompt or --input is required");
  if (fills_saved_template(options, model)) return fill_template(options, encoder);
  if (!options.fields.empty())
    refuse("--field needs a model that was tuned with a prompt_template, or with tasks");
  const std::string prompt = options.prompt.value_or("");
  if (encoder.format().applies_chat_template != true || encoder.chat().has_rendered(prompt, ""))
    return encoder.encode(JoinedForm{prompt});
  Conversation conversation;
  conversation.add("user", prompt);
  return encoder.encode(std::move(conversation));
}

// The chat template is asked only for a chat, since a model may have none.
std::vector<int32_t> stop_tokens_for(const SavedModel& model, const QuestionEncoder& encoder, bool is_chat) {
  std::vector<int32_t> stops = stop_tokens(model.stored_as, *model.tokenizer);
  if (is_chat) std::ranges::copy(encoder.chat().stop_tokens(), std::back_inserter(stops));
  return stops;
}

void AnswerText::add(int32_t token) {
  if (keeps_special_tokens_ || !tokenizer_->is_special(token)) bytes_ += tokenizer_->bytes_of(token);
}

std::string AnswerText::take(bool at_end) {
  for (; !unwanted_.empty(); unwanted_.erase(unwanted_.begin())) {
    const std::string& start = unwanted_.front();
    if (bytes_.starts_with(start)) {
      bytes_.erase(0, start.size());
    } else if (start.starts_with(bytes_) && !at_end) {
      return "";
    }
  }
  return take_characters(bytes_, at_end);
}

}  // namespace braid

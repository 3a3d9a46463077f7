#include "generation/text/text_model.h"

#include <algorithm>

#include "megatron_core/data/finetuning/stored_format.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"
#include "models/hf/pretrained.h"

namespace braid {
namespace {

ExampleFormat format_for(const TextModel::Parts& parts, bool chat, bool is_raw) {
  ExampleFormat format = restored_format(parts.stored.example_format);
  format.chat_template = parts.stored.chat_template;
  format.vocabulary_size = parts.stored.model.shape().vocabulary_size;
  format.prompts = parts.prompts;
  if (is_raw) {
    format.applies_chat_template = false;
    format.prompt_form = PromptForm::Unset;
  }
  if (chat || (is_conversation(format.prompt_form) && !format.applies_chat_template.has_value()))
    format.applies_chat_template = true;
  return format;
}

// Whether a prompt goes into the model's prompt_template. In a chat it does only if training's did.
bool fills_saved_template(const hf::StoredModel& model, const AskingOptions& options) {
  const ExampleFormat saved = restored_format(model.example_format);
  const bool has_template = saved.is_template_set || saved.fragments.size() > 2;
  return has_template && !options.is_raw &&
         (saved.applies_chat_template == true || !(options.chat || is_conversation(saved.prompt_form)));
}

// The prompt's fields, if it is the filled template already.
std::optional<TaskFields> typed_in_full(const TypedPrompt& prompt, const ExampleFormat& format) {
  return prompt.fields.empty() ? fields_within(prompt.text.value_or(""), format.fragments) : std::nullopt;
}

TaskFields fields_in_text(const std::string& text, const Task& task) {
  const std::vector<std::string> wanted = task.question_fields();
  if (wanted.size() == 1) return {{wanted.front(), text}};
  const Json given = Json::parse(text, nullptr, false);
  const auto is_given = [&](const std::string& name) {
    return given.contains(name) && given[name].is_string();
  };
  if (!given.is_object() || given.size() != wanted.size() || !std::ranges::all_of(wanted, is_given))
    refuse("the prompt of the task '{}' must be a JSON object with a text for exactly these fields: {}",
           task.name(), join(wanted, ", "));
  return given;
}

}  // namespace

TextModel::TextModel(Parts parts, AskingOptions options)
    : parts_(std::move(parts)),
      options_(std::move(options)),
      encoder_(format_for(parts_, options_.chat, options_.is_raw), tokenizer(), options_.defaults),
      raw_encoder_(format_for(parts_, false, true), tokenizer()),
      fills_template_(fills_saved_template(parts_.stored, options_)),
      defaults_(parts_.stored.generation_config, vocabulary_size()),
      stop_tokens_(hf::stop_tokens(parts_.stored, tokenizer())) {
  if ((options_.chat || options_.is_raw) && has_tasks())
    refuse("{} cannot be used with a task, which has its own template", options_.chat ? "--chat" : "--raw");
  if (options_.defaults.task && !has_tasks())
    refuse("--task needs the final/ of a multi-task prompt-learning run, as MODEL or --adapter");
  if (options_.defaults.system && format().applies_chat_template != true) refuse("--system needs --chat");
  if (!options_.defaults.tools.is_null() && format().applies_chat_template != true)
    refuse("--tools needs --chat");
}

std::vector<std::string> TextModel::notes() const {
  if (defaults_.left_out().empty()) return {};
  return {fmt::format("note: the generation_config.json of {} sets {}, which braid lacks and does not apply",
                      name(), join_with_and(defaults_.left_out()))};
}

EncodedQuestion TextModel::encode_text(const std::string& text) const {
  if (!has_tasks()) return checked(raw_encoder_.encode(JoinedForm{text}));
  if (const Task* task = chosen_task()) return ask_task(*task, fields_in_text(text, *task));
  const auto full_name = [&](const Task& task) { return task_model_name(name(), task); };
  refuse("{} has several tasks; ask one of these models: {}", name(),
         join(transformed(format().prompts.tasks, full_name), ", "));
}

EncodedQuestion TextModel::encode_ids(const std::vector<int32_t>& ids) const {
  if (has_tasks())
    refuse("{} puts its prompt into a task's template, so it takes text, not token ids", name());
  if (ids.empty()) refuse("the prompt has no token");
  if (const int32_t least = std::ranges::min(ids); least < 0)
    refuse("the prompt has the token id {}, which is negative", least);
  return checked({format().prompts.with_leading(ids)});
}

EncodedQuestion TextModel::encode_chat(Conversation conversation) const {
  const OrderedJson& messages = conversation.messages;
  if (messages.empty()) refuse("there is no message to answer");
  if (has_tasks()) {
    if (messages.size() > 1 || messages.front()["role"] != "user" || !conversation.tools.is_null())
      refuse("{} puts its prompt into a task's template, so it takes one user's message, and no tools",
             name());
    return encode_text(messages.front()["content"]);
  }
  // The encoder takes a last turn of the assistant for the answer, and leaves it out.
  if (messages.back()["role"] == "assistant") conversation.add("assistant", "");
  return checked(encoder_.encode(std::move(conversation)));
}

EncodedQuestion TextModel::encode_prompt(const TypedPrompt& prompt) const {
  if (has_tasks()) {
    const Task* task = chosen_task();
    if (task == nullptr)
      refuse("choose one of the adapter's tasks with --task: {}",
             join(transformed(format().prompts.tasks, &Task::name), ", "));
    return ask_task(
        *task, fields_for(task->question_fields(), prompt, fmt::format("the task '{}'", task->name()), ""));
  }
  if (!prompt.text && prompt.fields.empty()) refuse("--prompt, --input or --chat is required");
  if (fills_template_) {
    EncodedQuestion question = encoder_.encode(filled_template(prompt));
    // A prompt that is typed out in full is continued, so what follows it keeps its leading space.
    if (!question.is_chat && typed_in_full(prompt, format())) question.lead.clear();
    return checked(std::move(question));
  }
  if (!prompt.fields.empty())
    refuse("--field needs a model that was tuned with a prompt_template, or with tasks");
  const std::string text = prompt.text.value_or("");
  if (format().applies_chat_template != true || chat().has_rendered(text, ""))
    return checked(encoder_.encode(JoinedForm{text}));
  Conversation conversation;
  conversation.add("user", text);
  return encode_chat(std::move(conversation));
}

// A `prompt` that stands in for the template's one field fills it, as a typed prompt does.
EncodedQuestion TextModel::encode_record(Fields& record) const {
  if (fills_template_ && !has_tasks() && record.peek("prompt").is_string() && !record.has("completion") &&
      !record.has("chosen")) {
    const std::vector<std::string> wanted = question_fields(format().fragments);
    if (wanted.size() == 1 && !record.has(wanted.front())) return encode_prompt({record.text("prompt")});
  }
  return checked(encoder_.encode(record));
}

std::string TextModel::message_for(const std::string& text) const {
  if (!fills_template_) return text;
  const RecordForm form = filled_template({text});
  const auto* conversation = std::get_if<Conversation>(&form);
  if (conversation == nullptr) return text;
  const auto& messages = conversation->messages;
  const auto last = std::find_if(messages.rbegin(), messages.rend(),
                                 [](const OrderedJson& message) { return message["role"] == "user"; });
  return last == messages.rend() ? text : (*last)["content"].get<std::string>();
}

Request TextModel::request_for(const EncodedQuestion& question, const GenerationChoices& choices) const {
  const int64_t length = std::ssize(question.ids);
  Request request{.prompt = question.ids,
                  .most_tokens = defaults_.most_tokens(choices, length),
                  .stop_tokens = stop_tokens_,
                  .sampling = defaults_.sampling(choices, length)};
  // The chat template is asked only for a chat, since a model may have none.
  if (question.is_chat) append_new(request.stop_tokens, chat().stop_tokens());
  // A small model may keep the settings of a larger one.
  std::erase_if(request.stop_tokens, [&](int32_t id) { return id < 0 || id >= vocabulary_size(); });
  request.model = parts_.model_for(length + request.most_tokens);
  return request;
}

AnswerText TextModel::answer_for(const EncodedQuestion& question, const GenerationChoices& choices,
                                 bool keeps_special_tokens) const {
  return {question, tokenizer(), defaults_.stops(choices), keeps_special_tokens};
}

const Task* TextModel::chosen_task() const {
  const VirtualPrompts& prompts = format().prompts;
  if (options_.defaults.task) return &prompts.task(*options_.defaults.task);
  return prompts.tasks.size() == 1 ? &prompts.tasks.front() : nullptr;
}

EncodedQuestion TextModel::ask_task(const Task& task, TaskFields fields) const {
  EncodedQuestion question = encoder_.encode(TaskForm{&task, std::move(fields)});
  question.lead.clear();
  return checked(std::move(question));
}

RecordForm TextModel::filled_template(const TypedPrompt& prompt) const {
  std::optional<TaskFields> fields = typed_in_full(prompt, format());
  if (!fields)
    fields = fields_for(question_fields(format().fragments), prompt, "the model's template",
                        ". --raw sends a prompt as it stands");
  Fields record({.text = Json(*fields).dump(), .place = "the prompt"});
  return FormReader(record, format(), chat()).question(std::nullopt);
}

EncodedQuestion TextModel::checked(EncodedQuestion question) const {
  if (const int32_t largest = std::ranges::max(question.ids); largest >= vocabulary_size())
    refuse("the prompt has the token id {}, outside the model's vocabulary of {}", largest,
           vocabulary_size());
  if (std::ssize(question.ids) > longest_sequence())
    refuse("the prompt has {} tokens, and braid can give this model {}", question.ids.size(),
           longest_sequence());
  return question;
}

}  // namespace braid

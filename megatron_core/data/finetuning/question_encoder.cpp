#include "megatron_core/data/finetuning/question_encoder.h"

#include <algorithm>

#include "megatron_core/data/finetuning/chat_forms.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

// Calls visit(key, field) for each setting of the template, under the config's name for it.
template <class Files, class Visit>
void for_template_keys(Files& files, Visit visit) {
  visit("prompt_template", files.prompt_template);
  visit("context_key", files.context_key);
  visit("label_key", files.label_key);
  visit("separate_prompt_and_response_with_newline", files.separates_with_newline);
  visit("add_bos", files.add_bos);
}

}  // namespace

std::optional<std::string> stored_format(const FinetuningDataConfig& config,
                                         const std::optional<std::string>& earlier) {
  Json settings = Json::parse(config.reads_pairs ? earlier.value_or("{}") : "{}");
  const auto put = [&](const char* key, const auto& value) {
    if (value) settings[key] = *value;
  };
  if (!config.reads_pairs) for_template_keys(config.training, put);
  put("apply_chat_template", config.applies_chat_template);
  if (const Json options = Json::parse(config.chat_options()); !options.empty())
    settings["chat_template_kwargs"] = options;
  return settings.empty() ? std::nullopt : std::optional(settings.dump());
}

ExampleFormat restored_format(const std::optional<std::string>& stored) {
  ExampleFormat format;
  reading("the model's example_format.json", [&] {
    const Json settings = Json::parse(stored.value_or("{}"));
    ExampleFilesConfig files;
    for_template_keys(files, [&]<class T>(const char* key, std::optional<T>& value) {
      value = get_optional<T>(settings, key);
    });
    format = format_of(files, "");
    format.applies_chat_template = get_optional<bool>(settings, "apply_chat_template");
    format.chat_options = get_or(settings, "chat_template_kwargs", Json::object_t()).empty()
                              ? "{}"
                              : settings["chat_template_kwargs"].dump();
  });
  return format;
}

QuestionEncoder::QuestionEncoder(ExampleFormat format, const Tokenizer& tokenizer,
                                 std::optional<std::string> task, std::optional<std::string> system)
    : format_(std::move(format)),
      tokenizer_(tokenizer),
      task_(std::move(task)),
      system_(std::move(system)),
      chat_(tokenizer, format_.chat_template, format_.chat_options) {}

EncodedQuestion QuestionEncoder::encode(Fields& record, std::set<std::string>& notes) const {
  EncodedQuestion question = read_form(record, notes);
  question.ids = format_.prompts.with_leading(question.ids);
  if (question.ids.empty()) question.ids = {tokenizer_.parts().bos.value_or(tokenizer_.end_of_document())};
  return question;
}

// The forms are tried in the order in which ExampleEncoder tries them.
EncodedQuestion QuestionEncoder::read_form(Fields& record, std::set<std::string>& notes) const {
  if (!format_.prompts.tasks.empty()) return from_task(record);
  const bool fills_template =
      std::all_of(format_.fragments.begin(), format_.fragments.end() - 1,
                  [&](const TemplateFragment& part) { return part.field.empty() || record.has(part.field); });
  if (fills_template && format_.is_template_set) return from_template(record);
  if (const char* name = messages_field(record)) return from_messages(record, name, notes);
  if (record.has("instruction")) {
    const std::string question = on_lines({record.text("instruction"), record.text_if_any("input")});
    if (format_.applies_chat_template.value_or(chat_.exists()))
      return from_conversation(format_.conversation_with(record, question));
    return from_text(tokenizer_.encode_following(on_lines({record.text_if_any("system"), question})), " ");
  }
  if (!record.has("prompt")) return from_template(record);
  if (holds_messages(record.peek("prompt"))) return from_messages(record, "prompt", notes);
  if (format_.applies_chat_template == true)
    return from_conversation(format_.conversation_with(record, record.text("prompt")));
  return from_text(tokenizer_.encode(record.text("prompt")), "");
}

EncodedQuestion QuestionEncoder::from_task(Fields& record) const {
  const std::vector<Task>& tasks = format_.prompts.tasks;
  const bool has_default = !record.has("taskname") && (task_ || tasks.size() == 1);
  const Task& task = format_.prompts.task(
      has_default ? task_.value_or(tasks.front().name())
                  : record.text("taskname", "It chooses among the adapter's tasks, as --task does"));
  TaskFields fields;
  for (const std::string& name : task.question_fields())
    fields[name] = record.text(name, fmt::format("The template of '{}' uses it", task.name()));
  return {.ids = task.encode(fields, tokenizer_, format_.opening(tokenizer_)), .lead = " "};
}

EncodedQuestion QuestionEncoder::from_template(Fields& record) const {
  std::string whole;
  std::vector<int32_t> ids;
  for (const auto& [text, field] : std::span(format_.fragments).first(format_.fragments.size() - 1)) {
    const std::string part =
        text + (field.empty() ? ""
                              : record.text(field,
                                            "Give the fields of the template that the model was tuned with, "
                                            "or 'prompt', 'messages' or 'instruction'"));
    whole += part;
    std::ranges::copy(tokenizer_.encode_following(part), std::back_inserter(ids));
  }
  return format_.applies_chat_template == true ? from_conversation(format_.conversation_with(record, whole))
                                               : from_text(std::move(ids), format_.fragments.back().text);
}

EncodedQuestion QuestionEncoder::from_messages(Fields& record, const std::string& name,
                                               std::set<std::string>& notes) const {
  Conversation conversation = start_conversation(record);
  add_messages(record, name, true, conversation, notes);
  if (conversation.messages.back()["role"] == "assistant") {
    notes.insert("the last message is the assistant's, so the prediction takes its place");
    conversation.messages.erase(conversation.messages.size() - 1);
    conversation.is_scored.pop_back();
  }
  if (conversation.messages.empty()) refuse("'{}' has no message to answer", name);
  return from_conversation(std::move(conversation));
}

EncodedQuestion QuestionEncoder::from_conversation(Conversation conversation) const {
  if (system_ && conversation.messages.front()["role"] != "system") {
    conversation.messages.insert(conversation.messages.begin(),
                                 OrderedJson{{"role", "system"}, {"content", *system_}});
    conversation.is_scored.insert(conversation.is_scored.begin(), false);
  }
  return {chat_.prompt(conversation), true, tokenizer_.supplies_space() ? " " : ""};
}

// Text that has its own BOS does not get a second.
EncodedQuestion QuestionEncoder::from_text(std::vector<int32_t> ids, std::string lead) const {
  const std::vector<int32_t> opening = format_.opening(tokenizer_);
  if (std::ranges::mismatch(opening, ids).in1 != opening.end())
    ids.insert(ids.begin(), opening.begin(), opening.end());
  return {.ids = std::move(ids), .lead = std::move(lead)};
}

}  // namespace braid

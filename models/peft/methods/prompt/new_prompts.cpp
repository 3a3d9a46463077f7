#include "models/peft/methods/prompt/new_prompts.h"

#include <algorithm>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"
#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid::prompt {
namespace {

using config::conflict;
using Kind = EncoderConfig::Kind;

// The text whose embeddings a new task's prompt starts as, or nullopt if the prompt starts at random.
std::optional<std::string> first_text(const TasksConfig& config, size_t index) {
  const std::vector<std::string> keys{"model.new_tasks", "model.prompt_tuning.new_prompt_init_methods",
                                      "model.prompt_tuning.new_prompt_init_text"};
  for (const size_t given : {config.init_methods.size(), config.init_texts.size()}) {
    if (given != 0 && given != config.new_tasks.size())
      conflict(keys, "these lists need one entry for each new task, in the same order");
  }
  std::optional<std::string> text = config.init_texts.empty() ? std::nullopt : config.init_texts[index];
  const std::string method = config.init_methods.empty() ? "" : lowercase(config.init_methods[index]);
  if (method == "random") return std::nullopt;
  if (!config.init_methods.empty() && (method != "text" || !text))
    conflict(keys, "'{}' must start as 'random', or as 'text' with some text", config.new_tasks[index]);
  return text;
}

const TaskTemplate* template_of(const TasksConfig& config, const std::string& name) {
  if (std::ranges::count(config.templates, name, &TaskTemplate::name) > 1)
    conflict({"model.task_templates"}, "the task '{}' has two templates", name);
  const auto found = std::ranges::find(config.templates, name, &TaskTemplate::name);
  return found == config.templates.end() ? nullptr : &*found;
}

// A stored prompt was trained for its stored template, so the config may change only how it is scored and
// cut.
void check_restored(PromptSpec& spec, const TasksConfig& config) {
  for (const std::string& name : config.existing_tasks) {
    if (std::ranges::count(config.new_tasks, name) > 0)
      conflict({"model.new_tasks", "model.existing_tasks"}, "the task '{}' cannot be both new and existing",
               name);
    reading("model.existing_tasks", [&] { spec.places.task(name); });
  }
  for (Task& task : spec.places.tasks) {
    const TaskTemplate* given = template_of(config, task.name());
    if (given == nullptr) continue;
    const Task described(*given, task.slots().begin);
    if (!described.has_same_template(task))
      conflict(
          {"model.task_templates", "model.restore_path"},
          "the task '{}' was trained with another template, '{}'; remove it from task_templates, or give a "
          "new task another name",
          task.name(), task.settings().text);
    task = described;
  }
}

}  // namespace

std::vector<int32_t> tokens_of(const std::string& text, const Tokenizer& tokenizer,
                               const peft::BaseModel& base) {
  std::vector<int32_t> ids = tokenizer.encode(text);
  if (ids.empty()) refuse("a prompt cannot start as the text '{}', which has no tokens", text);
  if (const int32_t most = std::ranges::max(ids); most >= base.model.shape().vocabulary_size)
    refuse("the text '{}' has the token id {}, outside the model's vocabulary", text, most);
  return ids;
}

void add_new_tasks(PromptSpec& spec, const TasksConfig& config, const peft::TokenizerSource& tokenizer,
                   const peft::BaseModel& base, Console& console) {
  if (config.restore_path) check_restored(spec, config);
  const auto restored = std::ssize(spec.prompts);
  for (size_t index = 0; index < config.new_tasks.size(); ++index) {
    const std::string& name = config.new_tasks[index];
    const auto place = std::ranges::find(spec.places.tasks, name, &Task::name) - spec.places.tasks.begin();
    if (place < restored) {
      console.line(
          fmt::format("note: '{}' continues from its vectors in restore_path, as a plain prompt", name));
      spec.prompts[place].trainable = true;
      continue;
    }
    const TaskTemplate* task = template_of(config, name);
    if (task == nullptr) conflict({"model.new_tasks"}, "model.task_templates has no taskname '{}'", name);
    Prompt& prompt = spec.add_task(*task);
    prompt.encoder = config.new_encoder().checked();
    if (prompt.encoder.kind != Kind::Embedding) continue;
    if (const auto text = first_text(config, index))
      prompt.first_tokens = tokens_of(*text, tokenizer(), base);
  }
  if (spec.prompts.empty())
    conflict({"model.new_tasks", "model.restore_path"},
             "prompt learning needs a new task, or a restored one");
}

}  // namespace braid::prompt

#include "training/inference/generate.h"

#include <algorithm>

#include "megatron_core/data/finetuning/question_encoder.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"
#include "megatron_core/text/chat/chat_template.h"
#include "models/hf/pretrained.h"
#include "training/checkpoint/saved_model.h"
#include "training/inference/decoder.h"

namespace braid {
namespace {

struct Prompt {
  std::vector<int32_t> ids;
  std::vector<int32_t> stop_tokens;
};

const Task& chosen_task(const GenerateOptions& options, const VirtualPrompts& prompts) {
  if (options.chat) refuse("--chat cannot be used with a task, which has its own template");
  if (options.task) return prompts.task(*options.task);
  if (prompts.tasks.size() == 1) return prompts.tasks.front();
  std::vector<std::string> names(prompts.tasks.size());
  std::ranges::transform(prompts.tasks, names.begin(), &Task::name);
  refuse("choose one of the adapter's tasks with --task: {}", join(names, ", "));
}

// --prompt fills the one field that no --field does.
TaskFields fields_for(const Task& task, const GenerateOptions& options) {
  const std::vector<std::string> wanted = task.question_fields();
  TaskFields fields = options.fields;
  const auto missing =
      std::ranges::find_if(wanted, [&](const std::string& name) { return !fields.contains(name); });
  if (options.prompt && missing == wanted.end())
    refuse("the task '{}' has no field left for --prompt", task.name());
  if (options.prompt) fields[*missing] = *options.prompt;
  if (fields.size() != wanted.size() ||
      !std::ranges::all_of(wanted, [&](const std::string& name) { return fields.contains(name); })) {
    refuse("the task '{}' takes --field NAME=TEXT for exactly these fields: {}", task.name(),
           join(wanted, ", "));
  }
  return fields;
}

Prompt encode_prompt(const GenerateOptions& options, const SavedModel& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const VirtualPrompts prompts = model.adapter ? model.adapter->method()->prompts() : VirtualPrompts();
  Prompt prompt{.stop_tokens = stop_tokens(model.stored_as, tokenizer)};
  if (!prompts.tasks.empty()) {
    const Task& task = chosen_task(options, prompts);
    prompt.ids = task.encode(fields_for(task, options), tokenizer, tokenizer.parts().prefix);
  } else if (options.task || !options.fields.empty()) {
    refuse("--task and --field need the final/ of a multi-task prompt-learning run, as --adapter");
  } else if (!options.prompt) {
    refuse("--prompt or --input is required");
  } else if (options.chat) {
    const ChatTemplate chat(tokenizer, model.stored_as.chat_template,
                            restored_format(model.stored_as.example_format).chat_options);
    prompt.ids = chat.prompt(*options.prompt, options.system);
    std::ranges::copy(chat.stop_tokens(), std::back_inserter(prompt.stop_tokens));
  } else {
    prompt.ids = tokenizer.encode(*options.prompt);
    tokenizer.add_prefix(prompt.ids);
  }
  prompt.ids = prompts.with_leading(prompt.ids);
  if (prompt.ids.empty()) prompt.ids = {tokenizer.parts().bos.value_or(tokenizer.end_of_document())};
  return prompt;
}

void check_text(const GenerateOptions& options) {
  bool is_valid = is_utf8(options.prompt.value_or("")) && is_utf8(options.system.value_or(""));
  for (const auto& [name, text] : options.fields) is_valid = is_valid && is_utf8(text);
  if (!is_valid) refuse("the prompt is not valid UTF-8");
}

}  // namespace

void check_prompt(const std::vector<int32_t>& ids, const Model& model) {
  if (const int32_t largest = std::ranges::max(ids); largest >= model.shape().vocabulary_size) {
    refuse("the prompt has the token id {}, outside the model's vocabulary of {}", largest,
           model.shape().vocabulary_size);
  }
  if (std::ssize(ids) > model.longest_sequence())
    refuse("the prompt has {} tokens, and braid can give this model {}", ids.size(),
           model.longest_sequence());
}

RunConfig generation_config(const SavedModel& model, int64_t sequence_length) {
  RunConfig config{.model = model.stored_as.model};
  config.model.resolve(sequence_length, 0);
  config.trainer.precision = Precision::Float32;
  config.trainer.matmul_precision = MatmulPrecision::Highest;
  if (model.adapter) config.method = model.adapter->method();
  return config;
}

void generate(const GenerateOptions& options, const std::function<void(std::string_view)>& emit,
              Console& console) {
  check_text(options);
  SavedModel model(options.model, options.adapter, options.families, console);
  const Tokenizer& tokenizer = *model.tokenizer;
  const Prompt prompt = encode_prompt(options, model);
  check_prompt(prompt.ids, model.stored_as.model);

  const Request request{prompt.ids, std::min<int64_t>(options.max_new_tokens, INT32_MAX), prompt.stop_tokens};
  const RunConfig config = generation_config(model, std::ssize(prompt.ids) + request.most_tokens);
  std::string bytes;
  bool drops_space = options.chat && tokenizer.supplies_space();
  const auto on_token = [&](size_t /*index*/, int32_t token) {
    if (options.keeps_special_tokens || !tokenizer.is_special(token)) bytes += tokenizer.bytes_of(token);
    if (std::exchange(drops_space, false) && bytes.starts_with(' ')) bytes.erase(0, 1);
    emit(take_characters(bytes, false));
  };
  const auto on_end = [&](size_t /*index*/, Decoding::End end) {
    if (end == Decoding::End::LastPosition)
      console.line(
          fmt::format("\nnote: stopped at the model's limit of {} tokens", config.model.longest_sequence()));
    emit(take_characters(bytes, true));
  };
  decode(config, *model.open_weights().source, {&request, 1},
         {.sampling = options.sampling,
          .seed = static_cast<uint64_t>(options.seed),
          .on_token = on_token,
          .on_end = on_end});
}

}  // namespace braid

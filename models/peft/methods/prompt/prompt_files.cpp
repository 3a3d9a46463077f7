#include "models/peft/methods/prompt/prompt_files.h"

#include "models/settings/stored_settings.h"

namespace braid::prompt {
namespace {

using peft::BaseModel;
using peft::StoredAdapter;

constexpr const char* kVectors = "prompt_embeddings";

std::string table_key(const std::string& task) { return fmt::format("prompt_table.{}.{}", task, kVectors); }

StoredAdapter::Array as_array(const Prompt& prompt, const BaseModel& base,
                              const std::vector<float>& vectors) {
  return {{prompt.slots.size(), base.model.shape().hidden_size}, vectors};
}

StoredAdapter store_one(const Prompt& prompt, const BaseModel& base, const std::vector<float>& vectors) {
  const ModelShape& model = base.model.shape();
  const bool is_plain = prompt.encoder.kind == EncoderConfig::Kind::Embedding;
  StoredAdapter stored = StoredAdapter::of(is_plain ? "PROMPT_TUNING" : "P_TUNING", base);
  stored.config.update({{"num_virtual_tokens", prompt.slots.size()},
                        {"token_dim", model.hidden_size},
                        {"num_transformer_submodules", 1},
                        {"num_attention_heads", model.heads},
                        {"num_layers", model.layers}});
  if (!is_plain)
    stored.config["encoder_hidden_size"] = prompt.encoder.hidden.value_or(ceil_div(model.hidden_size, 2));
  stored.tensors[kVectors] = as_array(prompt, base, vectors);
  return stored;
}

void take_vectors(StoredAdapter& stored, const std::string& key, const Prompt& prompt, const BaseModel& base,
                  HostTensors& own) {
  const LogicalTensor tensor{Encoder::embedding_name(prompt.name), prompt.slots.size(),
                             base.model.shape().hidden_size};
  own.add(tensor, stored.take(key, {tensor.rows, tensor.columns}));
}

}  // namespace

StoredAdapter store_prompts(const PromptSpec& spec, const BaseModel& base,
                            const std::vector<std::vector<float>>& vectors) {
  if (spec.places.tasks.empty()) return store_one(spec.prompts.front(), base, vectors.front());
  StoredAdapter table = StoredAdapter::of(kTableType, base);
  for (size_t index = 0; index < vectors.size(); ++index) {
    const Task& task = spec.places.tasks[index];
    const Prompt finished{.slots = task.slots()};
    table.config["task_templates"].push_back(settings_as_json(task.settings()));
    table.tensors[table_key(task.name())] = as_array(finished, base, vectors[index]);
    if (task.is_prefix())
      table.parts.emplace_back(store_one(finished, base, vectors[index])).path = "tasks/" + task.name();
  }
  return table;
}

PromptSpec restore_leading(StoredAdapter& stored, const BaseModel& base, HostTensors& own) {
  stored.allow_only({"num_virtual_tokens", "token_dim", "num_transformer_submodules", "num_attention_heads",
                     "num_layers", "prompt_tuning_init", "prompt_tuning_init_text", "tokenizer_name_or_path",
                     "tokenizer_kwargs", "encoder_reparameterization_type", "encoder_hidden_size",
                     "encoder_num_layers", "encoder_dropout"});
  PromptSpec spec;
  take_vectors(stored, kVectors, spec.add_leading(get_or<int64_t>(stored.config, "num_virtual_tokens", 0)),
               base, own);
  return spec;
}

PromptSpec restore_table(StoredAdapter& stored, const BaseModel& base, HostTensors& own) {
  stored.allow_only({"task_templates"});
  PromptSpec spec{.scheme = kTasksScheme};
  for (const Json& item : stored.config.at("task_templates")) {
    const auto task = settings_from_json<TaskTemplate>(item);
    Prompt& prompt = spec.add_task(task);
    prompt.trainable = false;
    take_vectors(stored, table_key(task.name), prompt, base, own);
  }
  if (spec.prompts.empty()) refuse("task_templates is empty");
  return spec;
}

}  // namespace braid::prompt

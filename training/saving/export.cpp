#include "training/saving/export.h"

#include <cmath>
#include <filesystem>

#include "megatron_core/config/yaml.h"
#include "megatron_core/support/text.h"
#include "models/hf/model_writer.h"
#include "models/outline.h"
#include "models/peft/stored_adapter.h"
#include "models/settings/context_overrides.h"
#include "models/settings/stored_settings.h"
#include "training/saving/saved_model.h"

namespace braid {
namespace {

void write_model(SavedModel& model, const std::string& folder, const ExportOptions& options) {
  const peft::Mergeable* method = nullptr;
  const HostTensors* own = nullptr;
  if (model.adapter) {
    method = model.adapter->method()->as_mergeable();
    own = &model.adapter->values();
    if (method == nullptr) {
      refuse(
          "--merge folds LoRA, DoRA, IA3 and selective tuning into the base, and the {} method is none of "
          "them",
          model.adapter->method()->scheme());
    }
  }
  const SavedModel::Weights base = model.open_weights();
  hf::StoredModel stored = model.stored_as;
  const bool unties =
      method != nullptr && method->unties_output() && method->base().files.outline.has_tied_output();
  if (unties) stored.model = stored.model.untied();
  const ModelOutline outline = outline_of(stored.model);
  hf::WeightFiles files = base.files;
  if (options.type || method != nullptr) files.type = options.type.value_or(StoredType::Float32);
  if (options.shard_gigabytes) files.most_bytes = std::llround(*options.shard_gigabytes * 1e9);
  hf::ModelWriter writer(folder, stored, *model.tokenizer, files);
  for (const LogicalTensor& tensor : outline.tensors) {
    for_each_band(tensor, [&](const Piece& band) {
      Piece source = band;
      if (unties && band.name == outline.output_layer()->weight) source.name = outline.token_embedding;
      std::vector<float> values = read_piece(*base.source, source);
      if (method != nullptr) method->merge(*own, band, values);
      writer.write(band, values);
    });
  }
  writer.finish();
}

void change_context(SavedModel& saved, const ExportOptions& options) {
  if (saved.adapter && !options.merge)
    refuse("--context changes a whole model; export the adapter's base alone, or add --merge");
  reading("--context", [&] {
    Json keys = to_json(config::parse_yaml(options.context.value_or(""), "--context"));
    Model& model = saved.stored_as.model;
    model.fit_overrides(keys);
    override_context(model, keys);
    hf::require_recordable(saved.stored_as);
  });
}

// A link that leads nowhere is in the way too.
void require_free(const std::string& folder) {
  if (folder.empty()) refuse("--out must name a new or empty folder");
  if (exists(std::filesystem::symlink_status(folder)) &&
      !(is_folder(folder) && std::filesystem::is_empty(folder)))
    refuse("{} is there already, and export overwrites nothing; name a new or empty folder", folder);
}

}  // namespace

void export_model(const ExportOptions& options, Console& console) {
  const std::string folder = options.folder.substr(0, options.folder.find_last_not_of('/') + 1);
  if (const std::string name = lowercase(folder); name.ends_with(".gguf")) {
    refuse(
        "braid writes Hugging Face folders, not GGUF; export to a folder, and convert that with llama.cpp's "
        "convert_hf_to_gguf.py, or for an adapter convert_lora_to_gguf.py");
  } else if (name.ends_with(".safetensors") || name.ends_with(".nemo") || name.ends_with(".onnx") ||
             name.ends_with(".pt")) {
    refuse("braid writes Hugging Face folders, so --out must name a folder, and {} looks like a file",
           folder);
  }
  require_free(folder);
  if (const double size = options.shard_gigabytes.value_or(1); !(size > 0 && size < 1e6))
    refuse("--shard-gb is {}, and must be above 0 and below a million", size);
  SavedModel model(options.source, options.adapter, options.families, console);
  if (options.merge && !model.adapter) console.line("note: --merge has no effect: the source has no adapter");
  if (options.context) change_context(model, options);
  if (model.adapter && !options.merge) {
    if (options.shard_gigabytes)
      refuse("peft reads an adapter from one file; remove --shard-gb, or add --merge");
    if (model.adapter->has_table_copies()) model.open_weights();
    peft::StoredAdapter stored = model.adapter->method()->store(model.adapter->values());
    stored.chat_template = model.stored_as.chat_template;
    stored.generation_config = model.stored_as.generation_config;
    stored.example_format = model.stored_as.example_format;
    stored.base_record = model.base_record();
    peft::write_adapter(folder, stored, options.type.value_or(model.adapter_type), *model.tokenizer);
    console.line(fmt::format("the adapter is in {}", options.folder));
    return;
  }
  write_model(model, folder, options);
  console.line(fmt::format("the model is in {}", options.folder));
}

}  // namespace braid

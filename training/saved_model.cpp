#include "training/saved_model.h"

#include "models/peft/stored_adapter.h"
#include "training/run_folder.h"

namespace braid {
namespace {

std::string result_of(const std::string& source) {
  const RunPaths run{source};
  if (path_exists(run.final_model())) return run.final_model();
  if (path_exists(run.metrics())) refuse("the run in {} has not finished, so it has no final/", source);
  return source;
}

}  // namespace

SavedModel::SavedModel(const std::string& source, const std::optional<std::string>& adapter_name,
                       Console& console) {
  std::string name = result_of(source);
  std::optional<peft::StoredAdapter> stored;
  if (adapter_name) stored = peft::read_adapter(result_of(*adapter_name), console);
  if (peft::is_adapter_folder(name)) {
    if (stored) refuse("{} holds an adapter, so it cannot be the base of another; merge it first", name);
    stored = peft::read_adapter(name, console);
    const std::string own_base = stored->base_name();
    if (own_base.empty()) refuse("{} does not name its base; give the base, with --adapter {}", name, name);
    reading("the base of " + name, [&] { base = std::make_unique<hf::Pretrained>(own_base, console); });
    name = own_base;
  } else {
    base = std::make_unique<hf::Pretrained>(name, console);
  }
  stored_as = base->model();
  tokenizer = base->tokenizer();
  if (!stored) return;

  if (!tokenizer->parts().vocabulary) {
    ModelFiles files(stored->path, console);
    tokenizer = model_tokenizer(files);
  }
  stored_as.chat_template = stored->chat_template;
  adapter_type = stored->type;
  adapter.emplace(std::move(*stored), peft::BaseModel(name, base->model()), console);
}

}  // namespace braid

// A model that a command line names, with its adapter if it has one.
#pragma once

#include "models/adapter.h"
#include "models/hf/pretrained.h"

namespace braid {

struct SavedModel {
  // Either may be a run folder. `source` may also be an adapter's folder, which names its base.
  SavedModel(const std::string& source, const std::optional<std::string>& adapter_name, Console& console);

  std::unique_ptr<hf::Pretrained> base;
  hf::StoredModel stored_as;
  TokenizerPointer tokenizer;
  std::optional<Adapter> adapter;
  StoredType adapter_type = StoredType::Float32;
};

}  // namespace braid

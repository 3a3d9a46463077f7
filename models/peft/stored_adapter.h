// A peft folder, in memory: adapter_config.json and adapter_model.safetensors.
#pragma once

#include "megatron_core/io/console.h"
#include "megatron_core/io/json.h"
#include "models/peft/method.h"

namespace braid::peft {

struct StoredAdapter {
  struct Array {
    std::vector<int64_t> shape;
    std::vector<float> values;
  };

  // What every method's config begins with. `type` is its peft_type.
  static StoredAdapter of(const char* type, const BaseModel& base);
  // The key of a tensor that belongs to the module at this path.
  static std::string key(const std::string& path) { return "base_model.model." + path; }

  // Empty if the config names none.
  std::string base_name() const;
  // Removes a tensor. Refuses one that is missing, has another shape, or is not finite.
  std::vector<float> take(const std::string& name, const std::vector<int64_t>& shape);
  // Refuses a setting that is on, unless it is one of these or has no bearing on any method's arithmetic.
  void allow_only(const std::vector<std::string_view>& settings) const;

  // For a method that peft lacks: its own tensors, under their logical names.
  void put_as_they_are(const HostTensors& own);
  void take_as_they_are(const Method& method, HostTensors& own);

  Json config;
  std::map<std::string, Array> tensors;
  std::optional<std::string> chat_template;
  StoredType type = StoredType::Float32;  // the narrowest that holds every tensor exactly
  std::string path;                       // where it was read from; of a part, its place in the folder
  std::vector<StoredAdapter> parts;
};

bool is_adapter_folder(const std::string& path);
// `name` is its folder, the folder of the run that made it, or a hub name.
StoredAdapter read_adapter(const std::string& name, Console& console);
// A new folder appears under its name, whole.
void write_adapter(const std::string& folder, const StoredAdapter& adapter, StoredType type,
                   const Tokenizer& tokenizer);

}  // namespace braid::peft

// Compares a config's keys for a method with the adapter that the run restores, whose own settings hold.
#pragma once

#include "megatron_core/io/json.h"
#include "training/config/settings.h"

namespace braid {

class RestoredAdapterKeys {
 public:
  // The settings must be resolved, and outlive the result. They need not restore an adapter.
  RestoredAdapterKeys(const Settings& settings, Console& console);

  // Whether the key is in the section of the restored adapter's method.
  bool covers(const config::Key& key) const;
  // What the adapter has, if the key asks for something else.
  std::optional<std::string> instead_of(const config::Key& key) const;

 private:
  std::optional<std::string> other_targets() const;

  const RunConfig& config_;
  const peft::Scheme* scheme_ = nullptr;
  bool is_canonical_ = false;  // LoRA's variant
  Json file_;                  // adapter_config.json
};

}  // namespace braid

// Keys that configs commonly hold, for features that this version lacks. Off, they are accepted; on, refused.
#pragma once

#include <map>

#include "megatron_core/config/schema.h"

namespace braid {

class AbsentFeatures {
 public:
  void declare(const config::Section& root);
  void check() const;
  // Those that were set and are harmless to ignore.
  std::vector<std::string> ignored() const;

 private:
  std::map<std::string, std::optional<std::string>> values_;
};

}  // namespace braid

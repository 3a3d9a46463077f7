// What peft, TRL and transformers call braid's settings, for the message about an unknown key.
#pragma once

#include <span>
#include <string>

namespace braid {

struct OtherName {
  const char* names;   // with spaces between them
  const char* key;     // braid's key for the same setting
  const char* remark;  // how the value differs, if it does
};

// docs/config.md has the same table.
std::span<const OtherName> other_names();
// Says which key of braid's the last name of `path` stands for. Empty if the name is not in the table.
std::string advice_on_other_name(const std::string& path);

}  // namespace braid

#include "models/families/config_file.h"

namespace braid::families {

void require_setting(const Json& file, const char* key, const Json& value) {
  const Json given = file.value(key, Json());
  if (!given.is_null() && given != value)
    refuse("braid cannot honour {} = {:.80}; it can only be {}", key, given.dump(), value.dump());
}

int64_t read_size(const Json& file, const char* key, int64_t fallback, int64_t limit) {
  const int64_t size = get_or(file, key, fallback);
  if (size < 1 || size >= limit) refuse("{} is {}, and must be from 1 to {}", key, size, limit - 1);
  return size;
}

double read_positive(const Json& file, const char* key, double fallback) {
  const double value = get_or(file, key, fallback);
  if (value <= 0) refuse("{} must be given, and be above 0", key);
  return value;
}

ActivationKind read_activation(const Json& file, const char* key, const char* fallback) {
  const auto name = get_or<std::string>(file, key, fallback);
  if (name == "silu" || name == "swish") return ActivationKind::Silu;
  if (name == "gelu") return ActivationKind::Gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast")
    return ActivationKind::GeluTanh;
  refuse("braid cannot honour {} = \"{}\"; it has silu, gelu and gelu_new", key, name);
}

const char* activation_name(ActivationKind kind) {
  return kind == ActivationKind::Silu ? "silu" : kind == ActivationKind::Gelu ? "gelu" : "gelu_new";
}

RotaryConfig read_rotary(const Json& file) {
  const Json scaling = file.value("rope_scaling", Json());
  const Json rope = scaling.is_null() ? file.value("rope_parameters", Json()) : scaling;
  RotaryConfig rotary{.base = read_positive(rope, "rope_theta", get_or(file, "rope_theta", 10000.0))};
  const auto type = get_or(rope, "rope_type", get_or<std::string>(rope, "type", "default"));
  // Default RoPE turns whole heads, whatever partial_rotary_factor says.
  if (type == "default") return rotary;
  for (const Json& place : {file, rope}) require_setting(place, "partial_rotary_factor", 1.0);
  if (type == "linear") {
    rotary.linear_factor = read_positive(rope, "factor", 0);
  } else if (type == "llama3") {
    rotary.llama3 = {true, read_positive(rope, "factor", 0), read_positive(rope, "low_freq_factor", 0),
                     read_positive(rope, "high_freq_factor", 0),
                     read_size(rope, "original_max_position_embeddings", 0)};
  } else {
    refuse("braid cannot honour rope_type = \"{}\"; it has default, linear and llama3", type);
  }
  return rotary;
}

void write_rotary(const RotaryConfig& rotary, Json& file) {
  Json rope{{"rope_type", "default"}};
  if (rotary.linear_factor != 1) rope = {{"rope_type", "linear"}, {"factor", rotary.linear_factor}};
  if (rotary.llama3.on) {
    rope.update({{"rope_type", "llama3"},
                 {"factor", rotary.llama3.factor},
                 {"low_freq_factor", rotary.llama3.low_frequency_factor},
                 {"high_freq_factor", rotary.llama3.high_frequency_factor},
                 {"original_max_position_embeddings", rotary.llama3.original_length}});
  }
  if (rope["rope_type"] != "default") file["rope_scaling"] = rope;
  file["rope_theta"] = rope["rope_theta"] = rotary.base;
  file["rope_parameters"] = rope;
}

}  // namespace braid::families

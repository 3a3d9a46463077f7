// Reading and writing the settings of a config.json, with errors that name the setting.
#pragma once

#include "megatron_core/io/json.h"
#include "models/settings/gpt_config.h"

namespace braid::families {

// Refuses a setting that is not `value`. An absent or null setting passes.
void require_setting(const Json& file, const char* key, const Json& value);

// Refuses the settings of transformers' base config class that make any family something other than a causal
// decoder with uniform layers, or that put its weights elsewhere.
void require_plain_decoder(const Json& file);

// The name under which the file has a setting: `alias` if it is there, as in transformers, and else `key`.
const char* name_in(const Json& file, const char* key, const char* alias);

// `usual` is for an absent setting. Null is false, as it is in transformers' code.
bool read_flag(const Json& file, const char* key, bool usual);

// The other read_ functions return `fallback` for an absent or null setting. A fallback of 0 makes it
// required.
int64_t read_size(const Json& file, const char* key, int64_t fallback,
                  int64_t limit = ModelShape::kSizeLimit);
double read_positive(const Json& file, const char* key, double fallback);
Json read_object(const Json& file, const char* key, const Json& fallback = Json::object());
ActivationKind read_activation(const Json& file, const char* key, const char* fallback);
const char* activation_name(ActivationKind kind);

// The layers whose entry in `layer_types` is `marked`; all others must be "full_attention". Without that
// setting, `by_default` says which layers are marked.
LayerPattern read_layer_types(const Json& file, int64_t layers, const char* marked,
                              const std::function<bool(int64_t)>& by_default);
Json write_layer_types(int64_t layers, const char* marked, const std::function<bool(int64_t)>& is_marked);

// Gives the `sliding_window`, if there is one, to the layers of the pattern, or to all if the pattern is
// empty. `usual` is for a file that lacks the setting.
void read_window(const Json& file, std::optional<int64_t> usual, LayerPattern layers, GptShape& model);
// The same, with the layers of `layer_types`.
void read_windowed_layers(const Json& file, std::optional<int64_t> usual,
                          const std::function<bool(int64_t)>& by_default, GptShape& model);
void write_window(const GptShape& model, Json& file);
void write_windowed_layers(const GptShape& model, Json& file);

}  // namespace braid::families

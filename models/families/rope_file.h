// RoPE in a config.json. transformers 4 has rope_theta and rope_scaling, and transformers 5 has both in
// rope_parameters. Either form is read, and both are written.
#pragma once

#include "models/families/config_file.h"

namespace braid::families {

// What transformers assumes where a family's config.json is silent.
struct RopeDefaults {
  double base = 10000;
  std::optional<double> fraction;  // only for a family that can turn a part of each head
};

// LongRoPE's factor on cosines and sines, where a file gives none.
double longrope_amplitude(double stretch, int64_t original_length);

// The model's max_positions must have been read.
void read_rotary(const Json& file, const RopeDefaults& defaults, GptShape& model);
void write_rotary(const RotaryConfig& rotary, Json& file);

// For a family whose windowed layers have a RoPE of their own. The older keys describe the full layers.
void read_rotary_by_layer_type(const Json& file, const Json& full_default, double local_base,
                               GptShape& model);
void write_rotary_by_layer_type(const GptShape& model, Json& file);

}  // namespace braid::families

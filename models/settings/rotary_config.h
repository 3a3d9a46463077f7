// RoPE's settings, and the frequencies that they give.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/support/range.h"

namespace braid {

// Llama 3's RoPE scaling: it lowers the frequencies whose wavelengths are long compared with the original
// context, and leaves the high frequencies alone.
struct Llama3Scaling {
  bool on = false;
  double factor = 8;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_length = 8192;
};

// YaRN lowers RoPE's low frequencies along a linear ramp, and scales up queries and keys.
struct YarnScaling {
  std::optional<double> factor;
  std::optional<int64_t> original_length;
  double fast_turns = 32;
  double slow_turns = 1;
  bool rounds_ramp = true;
};

// LongRoPE divides each frequency by a factor of its own, from one of two lists.
struct LongRopeScaling {
  std::vector<double> short_factors, long_factors;
  int64_t original_length = 4096;
  bool is_long = false;  // chosen once for a run, so that a sample's result does not depend on its batch

  bool is_on() const { return !short_factors.empty(); }
};

struct RotaryConfig {
  double base = 10000;
  double percentage = 1;
  double linear_factor = 1;
  Llama3Scaling llama3;
  YarnScaling yarn;
  LongRopeScaling longrope;
  std::optional<double> amplitude;  // the factor on cosines and sines
  // Gemma 4's kind of partial RoPE: pairs span the whole head, and the slower ones stand still.
  bool is_proportional = false;

  void declare(const config::Section& fixed, const config::Section& rope);
  // Throws config::Conflict for settings that do not go together.
  void resolve(int64_t head_size, int64_t max_positions, int64_t sequence_length);

  int scalings() const;
  // The features of a head that are paired.
  int64_t width(int64_t head_size) const;
  // In radians for each position, one for each pair.
  std::vector<float> frequencies(int64_t head_size) const;
  double amplitude_or_default() const;
  // The longest sequence that a model with this many positions reaches, once they are stretched.
  int64_t stretched(int64_t max_positions) const;
};

// YaRN's factor on cosines and sines.
double yarn_amplitude(double factor, double mscale = 1);

}  // namespace braid

// A model's generation_config.json, with transformers' meaning, and the choices that come before it.
#pragma once

#include <string>

#include "generation/request.h"

namespace braid {

// What a command's flags or a client's parameters set. The model's defaults fill in the rest.
struct GenerationChoices {
  std::optional<double> temperature, top_p, min_p, repetition_penalty;
  std::optional<int64_t> top_k, most_tokens;
  std::optional<std::vector<std::string>> stops;
  int64_t usual_most_tokens = 100;  // where neither the choices nor the file set a limit

  // Whether top-k, top-p or min-p leaves out any token.
  bool cuts_tokens() const { return top_k.value_or(0) > 0 || top_p.value_or(1) < 1 || min_p.value_or(0) > 0; }
};

class GenerationDefaults {
 public:
  // `file` is the JSON of generation_config.json. Refuses a setting of the wrong type.
  GenerationDefaults(const std::optional<std::string>& file, int64_t vocabulary_size);

  // A chosen temperature decides whether tokens are sampled. Without one, they are if the file has
  // `do_sample`, or if the choices cut tokens. Refuses a value of the file that is used and out of range.
  Sampling sampling(const GenerationChoices& choices, int64_t prompt_tokens) const;
  int64_t most_tokens(const GenerationChoices& choices, int64_t prompt_tokens) const;
  std::vector<std::string> stops(const GenerationChoices& choices) const {
    return choices.stops.value_or(stops_);
  }
  // The file's settings that would change transformers' text, and that braid lacks.
  const std::vector<std::string>& left_out() const { return left_out_; }

 private:
  bool samples_ = false;
  double temperature_ = 1, top_p_ = 1, min_p_ = 0, repetition_penalty_ = 1;
  int64_t top_k_ = 0;
  std::optional<int64_t> most_tokens_, least_tokens_;
  int64_t most_length_ = 0, least_length_ = 0;  // these two count the prompt, and 0 is no limit
  std::map<int32_t, float> biases_;
  std::vector<std::string> stops_, left_out_;
};

}  // namespace braid

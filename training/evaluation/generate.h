// Generating text from a model, a token at a time.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "generation/decoder.h"
#include "megatron_core/io/console.h"
#include "models/model.h"

namespace braid {

struct GenerateOptions {
  std::string model;  // a folder or a hub name
  std::optional<std::string> adapter;
  std::optional<std::string> prompt;
  std::optional<std::string> task;  // one of the tasks in a table of prompts
  std::map<std::string, std::string> fields;
  bool chat = false;
  bool is_raw = false;  // the prompt goes into no template that the model was tuned with
  std::optional<std::string> system;
  int64_t max_new_tokens = 100;
  Sampling sampling;
  int64_t seed = 1234;
  bool keeps_special_tokens = false;
  Families families = built_in_families();
};

class SavedModel;
struct RunConfig;

// The config under which a saved model generates sequences of this length: one rank, on the CPU, in fp32.
RunConfig generation_config(const SavedModel& model, int64_t sequence_length);
// Decodes on a single rank, whatever the config's layout.
void decode(RunConfig config, const WeightSource& weights, std::span<const Request> requests,
            const Decoding& decoding);
// Refuses a prompt that the model cannot take.
void check_prompt(const std::vector<int32_t>& ids, const Model& model);

// Hands each new piece of generated text to `emit`, in whole characters. The model runs on one rank, in fp32.
void generate(const GenerateOptions& options, const std::function<void(std::string_view)>& emit,
              Console& console);

}  // namespace braid

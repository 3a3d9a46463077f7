// A method of tuning, new or restored, with values for its own tensors.
#pragma once

#include "megatron_core/io/console.h"
#include "models/peft/tuning_config.h"

namespace braid {

class Adapter {
 public:
  // What the config asks for: new, restored, or a restored table with new tasks.
  Adapter(const TuningConfig& config, const peft::BaseModel& base, const peft::TokenizerSource& tokenizer,
          Console& console);
  // As it is stored.
  Adapter(peft::StoredAdapter stored, const peft::BaseModel& base, Console& console);

  const peft::MethodPointer& method() const { return method_; }
  const HostTensors& values() const { return *values_; }
  // The one that a restored adapter was trained with.
  const std::optional<std::string>& chat_template() const { return chat_template_; }

  // peft stores the output layer's weight beside an adapter on it, and would load that over the base's.
  bool has_base_copy() const { return !output_copy_.empty(); }
  void check_base_copy(const WeightSource& base);

  // Starts the tensors that were not restored, and returns the weights of the whole adapted model.
  std::shared_ptr<const WeightSource> on_top_of(std::shared_ptr<const WeightSource> base, uint64_t seed = 0);

 private:
  void restore(peft::StoredAdapter stored, const TuningConfig& config, const peft::BaseModel& base,
               Console& console);

  peft::MethodPointer method_;
  std::shared_ptr<HostTensors> values_ = std::make_shared<HostTensors>();
  std::optional<std::string> chat_template_;
  std::vector<float> output_copy_;
};

}  // namespace braid

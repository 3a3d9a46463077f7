// An adapter: a PEFT method, new or restored, together with the values of the method's own tensors.
#pragma once

#include "megatron_core/io/console.h"
#include "models/peft/tuning_config.h"

namespace braid {

class Adapter {
 public:
  // Makes the adapter that the config asks for: a new one, a restored one, or a table of prompts with new
  // tasks added.
  Adapter(const TuningConfig& config, const peft::BaseModel& base, const peft::TokenizerSource& tokenizer,
          Console& console);
  // Restores an adapter with exactly its stored settings.
  Adapter(peft::StoredAdapter stored, const peft::BaseModel& base, Console& console);

  const peft::MethodPointer& method() const { return method_; }
  const HostTensors& values() const { return *values_; }
  // The chat template that a restored adapter was trained with.
  const std::optional<std::string>& chat_template() const { return chat_template_; }
  const std::optional<std::string>& example_format() const { return example_format_; }

  // Whether a restored adapter brings rows of the base's tables, and so has settled which tokens it knows.
  bool has_stored_rows() const { return has_stored_rows_; }

  // peft stores copies of tables that an adapter adapts or has resized, and loads them over the base's. Of
  // those, `on_top_of` adds the ones that differ from the base's to `values`.
  bool has_table_copies() const { return !table_copies_->tensors().empty(); }

  // Initializes the tensors that were not restored, and returns the weights of the whole adapted model.
  std::shared_ptr<const WeightSource> on_top_of(std::shared_ptr<const WeightSource> base, uint64_t seed = 0);

 private:
  void restore(peft::StoredAdapter stored, const TuningConfig& config, const peft::BaseModel& base,
               Console& console);

  peft::MethodPointer method_;
  std::shared_ptr<HostTensors> values_ = std::make_shared<HostTensors>();
  std::optional<std::string> chat_template_, example_format_;
  std::shared_ptr<HostTensors> table_copies_ = std::make_shared<HostTensors>();
  bool has_stored_rows_ = false;
};

}  // namespace braid

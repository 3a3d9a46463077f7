// Writes a Hugging Face model folder from the pieces that ranks hand in.
#pragma once

#include "megatron_core/module/logical.h"
#include "megatron_core/text/tokenizer/tokenizer.h"
#include "models/hf/stored_model.h"
#include "models/hf/tensor_map.h"

namespace braid::hf {

// The files are written under a temporary name, and `finish` publishes them whole. A writer that is destroyed
// before `finish` leaves nothing behind.
class ModelWriter final : public TensorSink {
 public:
  ModelWriter(std::string folder, const StoredModel& model, const Tokenizer& tokenizer, StoredType type);

  void write(const Piece& piece, std::span<const float> values) override;
  void finish();

 private:
  // Where a file of the folder lies until `finish`.
  std::string path_of(const std::string& file) const { return temporary_.path() + "/" + file; }

  std::string folder_;
  RemoveOnExit temporary_;
  TensorMap map_;
  std::unique_ptr<SafetensorsWriter> weights_;
};

}  // namespace braid::hf

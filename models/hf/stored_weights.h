// A model's safetensors files, as a source of logical tensors.
#pragma once

#include <deque>
#include <mutex>

#include "megatron_core/hub/model_files.h"
#include "megatron_core/io/crew.h"
#include "megatron_core/module/logical.h"
#include "models/hf/file_tensor.h"
#include "models/hf/tensor_map.h"

namespace braid::hf {

// A rank touches only the bytes of its own slices.
class StoredWeights final : public WeightSource {
 public:
  static constexpr int kMethod = 3;  // of the fingerprints that braid writes

  // Refuses a tensor that is missing, unknown or misshapen, by name. The crew checks and hashes the files.
  StoredWeights(ModelFiles& files, const Model& model, Crew crew = {});

  // The type of a tensor under its stored name, or the main type for a tensor that the files lack.
  StoredType type_of(const std::string& name) const;
  // The type in which most of the weights are stored.
  StoredType main_type() const { return main_type_; }
  // The tensors that the model does not use, and the paths of the files that a multimodal model's processor
  // reads.
  const std::map<std::string, FileTensor>& carried() const { return carried_; }
  const std::vector<std::string>& processor_files() const { return processor_files_; }
  // A hash of every tensor's name and stored bytes, however the tensors are spread over files. The first call
  // reads all the weights. Methods 1 and 2 hashed them in one chain, which a crew cannot share.
  uint64_t fingerprint(int method = kMethod) const;
  void read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const override;
  // The narrowest type that holds a logical tensor's values as they are. Absent if the files do not have a
  // tensor of this name and size.
  std::optional<StoredType> lossless_type(const LogicalTensor& tensor) const;
  // Copies a piece's bytes, if the files have them in this type and in the piece's own order.
  bool copy(const Piece& piece, StoredType type, std::byte* bytes) const;
  EncodedPointer encoded(const std::string& name) const override;
  const ModelOutline& outline() const { return map_.outline; }

 private:
  void index(const std::map<std::string, FileTensor>& found, Range prediction_layers);
  bool is_carried(const std::string& name, Range prediction_layers) const;
  void untranspose_four_bit_tensors();
  void settle_tied_output(const std::string& embedding);
  uint64_t hash_in_pieces() const;
  uint64_t hash_in_one_chain() const;

  Crew crew_;
  std::vector<std::string> paths_;
  std::deque<SafetensorsReader> files_;
  TensorMap map_;
  std::string tied_copy_;  // the name under which a tied output layer may be stored; empty if it is not tied
  std::map<std::string, FileTensor> tensors_, carried_;
  std::map<std::string, int64_t> rows_;  // of each logical tensor
  StoredType main_type_ = StoredType::Float32;
  std::vector<std::string> processor_files_;
  mutable std::mutex mutex_;
  mutable std::map<int, uint64_t> fingerprints_;  // by method
};

}  // namespace braid::hf

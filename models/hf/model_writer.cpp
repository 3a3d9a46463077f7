#include "models/hf/model_writer.h"

#include "megatron_core/io/checksums.h"

namespace braid::hf {

ModelWriter::ModelWriter(std::string folder, const StoredModel& model, const Tokenizer& tokenizer,
                         StoredType type)
    : folder_(std::move(folder)),
      temporary_(temporary_name(is_folder(folder_) ? folder_ + "/model" : folder_)),
      map_(model.model) {
  make_folders(temporary_.path());
  tokenizer.save(temporary_.path(), model.chat_template);
  weights_ = std::make_unique<SafetensorsWriter>(path_of("model.safetensors"), map_.shapes, type);
  write_config(temporary_.path(), model, type, tokenizer);
}

void ModelWriter::write(const Piece& piece, std::span<const float> values) {
  const StoredPlace& place = map_.places.at(piece.name);
  std::vector<float> transposed(place.transposed ? values.size() : 0);
  if (place.transposed) transpose(values, piece.rows.size(), transposed);
  weights_->write(place.name, place.block_of(piece), place.transposed ? transposed : values);
}

void ModelWriter::finish() {
  weights_->sync();
  seal_weights(path_of("model.safetensors"));
  publish_folder(temporary_.path(), folder_);
}

}  // namespace braid::hf

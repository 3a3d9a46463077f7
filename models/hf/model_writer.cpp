#include "models/hf/model_writer.h"

#include "models/hf/write_config.h"

namespace braid::hf {

ModelWriter::ModelWriter(std::string folder, const GptConfig& config, const Tokenizer& tokenizer,
                         StoredType type)
    : folder_(std::move(folder)), temporary_(temporary_name(folder_)), map_(stored_as(config)) {
  make_folders(temporary_.path());
  write_config(temporary_.path(), stored_as(config), type, tokenizer.end_of_document());
  tokenizer.save(temporary_.path());
  weights_ = std::make_unique<SafetensorsWriter>(temporary_.path() + "/model.safetensors", map_.shapes, type);
}

void ModelWriter::write(const Piece& piece, std::span<const float> values) {
  const StoredPlace& place = map_.places.at(piece.name);
  std::vector<float> transposed(place.transposed ? values.size() : 0);
  if (place.transposed) transpose(values, piece.rows.size(), transposed);
  weights_->write(place.name, place.block_of(piece), place.transposed ? transposed : values);
}

void ModelWriter::finish() {
  weights_->sync();
  publish(temporary_.path(), folder_);
}

}  // namespace braid::hf

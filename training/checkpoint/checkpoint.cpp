#include "training/checkpoint/checkpoint.h"

#include "megatron_core/io/checksums.h"

namespace braid::checkpoint {

// The format version is checked before the checksums, so that a newer format is never mistaken for damage.
Checkpoint::Checkpoint(std::string folder, Bytes bytes)
    : folder_(std::move(folder)), manifest_(read_manifest(folder_)) {
  const Checksums sums = read_checksums(folder_);
  for (const auto& [name, sum] : sums) {
    if (bytes == Bytes::Unchecked && checksum_of(folder_ + "/" + name) != sum)
      refuse("{}/{} differs from its checksum", folder_, name);
  }
  const auto checked = [&](const std::string& name) {
    if (!sums.contains(name)) refuse("{}/{} lacks {}", folder_, kChecksumsFile, name);
    return folder_ + "/" + name;
  };
  checked(kManifestFile);
  checked(kConfigFile);
  for (int rank = 0; rank < manifest_.parts; ++rank) index(parts_.emplace_back(checked(part_name(rank))));
  require_whole_tensors();
}

void Checkpoint::index(const SafetensorsReader& part) {
  for (const auto& [key, tensor] : part.tensors()) {
    const BlockPlace place = parse_block_key(key);
    if (tensor.shape.size() != 2 || tensor.bytes.size() == 0 || part.type_of(key) != StoredType::Float32)
      refuse("{}: {} is not an fp32 matrix", part.path(), key);
    const Block block{Range{0, tensor.shape[0]}.shifted(place.row),
                      Range{0, tensor.shape[1]}.shifted(place.column)};
    blocks_[{place.kind, place.tensor}].push_back({&part, key, block});
  }
}

void Checkpoint::require_whole_tensors() const {
  for (const LogicalTensor& tensor : manifest_.tensors) {
    std::vector<std::string> kinds = manifest_.state.at(tensor.name);
    kinds.emplace(kinds.begin(), kMasters);
    for (const std::string& kind : kinds) {
      const auto found = blocks_.find({kind, tensor.name});
      if (found == blocks_.end()) refuse("{} lacks {}", folder_, block_key(kind, tensor.whole()));
      int64_t elements = 0;
      for (const auto& [part, key, place] : found->second) {
        if (place.rows.end > tensor.rows || place.columns.end > tensor.columns)
          refuse("{}: {} lies outside its tensor", part->path(), key);
        elements += place.rows.size() * place.columns.size();
      }
      if (elements != tensor.whole().size())
        refuse("{}: the blocks of {} do not make it up", folder_, tensor.name);
    }
  }
}

void Checkpoint::read(const std::string& kind, const Piece& piece, std::span<float> values) const {
  const int64_t width = piece.columns.size();
  for (const auto& [part, key, place] : blocks_.at({kind, piece.name})) {
    const Range rows = overlap(place.rows, piece.rows);
    const Range columns = overlap(place.columns, piece.columns);
    if (columns.size() <= 0) continue;
    const int64_t at_once = columns.size() == width ? rows.size() : 1;
    for (int64_t row = rows.begin; row < rows.end; row += at_once) {
      const int64_t offset = (row - piece.rows.begin) * width + columns.begin - piece.columns.begin;
      part->read(
          key, {Range{row, row + at_once}.shifted(-place.rows.begin), columns.shifted(-place.columns.begin)},
          values.subspan(offset, at_once * columns.size()));
    }
  }
}

void SavedState::read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const {
  if (frozen_ && !checkpoint_->holds(piece.name)) return frozen_->read(spec, piece, values);
  checkpoint_->read(kind_, piece, values);
}

}  // namespace braid::checkpoint

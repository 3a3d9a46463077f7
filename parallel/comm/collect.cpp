#include "parallel/comm/collect.h"

#include <cstring>

#include "megatron_core/io/file.h"
#include "parallel/comm/host_messages.h"

namespace braid {
namespace {

constexpr size_t kParcelBytes = size_t{4} << 20;

// In a parcel, each piece is a Label, then the piece's name, then its values in fp32.
struct Label {
  Range rows, columns;
  size_t name_length = 0;
};

void pack(const HeldBlock& block, Device& device, std::string& parcel) {
  const Label label{block.piece.rows, block.piece.columns, block.piece.name.size()};
  parcel += bytes_of<Label>({&label, 1});
  parcel += block.piece.name;
  parcel += bytes_of<float>(device.download(block.values));
}

void unpack(std::string_view parcel, TensorSink& sink) {
  const auto take = [&](void* to, size_t bytes) {
    std::memcpy(to, parcel.data(), bytes);
    parcel.remove_prefix(bytes);
  };
  while (!parcel.empty()) {
    Label label;
    take(&label, sizeof label);
    Piece piece{std::string(label.name_length, ' '), label.rows, label.columns};
    take(piece.name.data(), label.name_length);
    std::vector<float> values(piece.size());
    take(values.data(), values.size() * sizeof(float));
    sink.write(piece, values);
  }
}

}  // namespace

// The pieces travel in rounds, so that no wait lasts as long as the writing of a whole model.
void collect(const std::vector<HeldBlock>& own, TensorSink& sink, const RankContext& context) {
  auto next = own.begin();
  for (bool any = true; any;) {
    std::string parcel;
    while (next != own.end() && parcel.size() < kParcelBytes) pack(*next++, context.device, parcel);
    any = gather_on_first(context.groups.world(), context.device, std::move(parcel),
                          [&](int /*rank*/, std::string_view bytes) { unpack(bytes, sink); });
  }
}

}  // namespace braid

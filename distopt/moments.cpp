#include "distopt/moments.h"

#include "megatron_core/support/lists.h"

namespace braid {

void for_blocks(const Bucket& bucket, Range elements,
                const std::function<void(const Parameter&, const Piece&, Range)>& visit) {
  const BucketLayout& layout = bucket.layout;
  for (size_t i = 0; i < layout.parameters.size(); ++i) {
    const int64_t start = layout.places[i].begin;
    for (const Piece& block : blocks_of(*layout.parameters[i], elements.shifted(-start)))
      visit(*layout.parameters[i], block,
            Range{0, block.size()}.shifted(start + block.offset - bucket.owned.begin));
  }
}

void round_moment(Device& device, RandomKey of_update, const std::string& name, const Piece& block,
                  const Tensor& values, const Tensor& stored) {
  const int64_t rows = block.rows.size(), columns = block.columns.size();
  device.run(kernel::RoundAtRandom{.in = values.reshape(rows, columns),
                                   .out = stored.reshape(rows, columns),
                                   .key = of_update.derive(name).derive(block.name),
                                   .first_row = block.rows.begin,
                                   .first_column = block.columns.begin});
}

void Moments::update(Device& device, const Bucket& bucket, Range elements, RandomKey of_update,
                     const std::function<void(std::span<const Tensor>)>& advance) const {
  const Range part = elements.shifted(-bucket.owned.begin);
  const std::vector<Tensor> wide = transformed(
      stored, [&](const Tensor& moment) { return device.cast(moment.slice_rows(part), DType::Float32); });
  advance(wide);
  if (stored.empty() || stored.front().dtype() == DType::Float32) return;
  for_blocks(bucket, elements, [&](const Parameter& /*parameter*/, const Piece& block, Range place) {
    for (size_t i = 0; i < stored.size(); ++i)
      round_moment(device, of_update, names[i], block, wide[i].slice_rows(place.shifted(-part.begin)),
                   stored[i].slice_rows(place));
  });
}

}  // namespace braid

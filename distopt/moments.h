// An update rule's running averages, for the elements of a bucket that a rank owns. Rules always compute in
// fp32. Moments that are kept in bf16 are widened for each use, and rounded back at random, since rounding to
// the nearest would lose every change below 2^-9 of a value, such as the decay of AdamW's second moment.
#pragma once

#include "distopt/parameter_buffers.h"

namespace braid {

// Calls `visit` for each piece of a logical tensor within the bucket's `elements`. `place` is counted from
// the first element that this rank owns.
void for_blocks(const Bucket& bucket, Range elements,
                const std::function<void(const Parameter&, const Piece& block, Range place)>& visit);

// Rounds the flat fp32 `values` of a block of the state called `name` into the bf16 `stored`. The result
// depends on the update's key and on each element's logical position, and not on how ranks cut the tensor.
void round_moment(Device& device, RandomKey of_update, const std::string& name, const Piece& block,
                  const Tensor& values, const Tensor& stored);

struct Moments {
  std::vector<std::string> names;
  std::vector<Tensor> stored;

  // Lets `advance` change the fp32 values at these `elements` of the bucket, which this rank must own.
  void update(Device& device, const Bucket& bucket, Range elements, RandomKey of_update,
              const std::function<void(std::span<const Tensor>)>& advance) const;
};

}  // namespace braid

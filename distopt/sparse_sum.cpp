#include "distopt/sparse_sum.h"

#include <algorithm>

#include "parallel/comm/host_messages.h"

namespace braid {

SparseSum::SparseSum(const BucketLayout& bucket, Communicator& group, Device& device)
    : table_(*bucket.parameters.front()), group_(group), device_(device) {
  require(bucket.parameters.size() == 1, "{} is not the only sparse table", table_.name());
}

void SparseSum::expect(std::span<const MicroBatch> micro_batches) {
  const Range held = table_.pieces().front().rows;
  rows_.clear();
  for (const MicroBatch& batch : micro_batches) {
    for (const int32_t id : batch.ids) {
      if (held.contains(id)) rows_.push_back(static_cast<int32_t>(id - held.begin));
    }
  }
  std::ranges::sort(rows_);
  rows_.erase(std::ranges::unique(rows_).begin(), rows_.end());
  const uint64_t most = std::ranges::max(gather_numbers(group_, device_, {rows_.size()}));
  rows_.resize(std::max<size_t>({most, rows_.size(), 1}), -1);
}

void SparseSum::run(const Tensor& bucket, float prescale) const {
  const Tensor gradient = bucket.slice_rows({0, table_.size()}).reshape(table_.rows(), table_.columns());
  const Tensor own_numbers = device_.upload(rows_);
  const Tensor numbers = device_.empty(DType::Int32, own_numbers.size() * group_.size());
  const Tensor rows = device_.empty(gradient.dtype(), numbers.size(), gradient.columns());
  const Tensor own_rows = rows.slice_rows(even_part(rows.rows(), group_.size(), group_.rank()));
  device_.run(kernel::GatherRows{.table = gradient, .indices = own_numbers, .out = own_rows});
  device_.scale(own_rows, prescale);
  Transfer numbers_sent = group_.all_gather(own_numbers, numbers);
  Transfer rows_sent = group_.all_gather(own_rows, rows);
  device_.run(kernel::Fill{.out = gradient});
  numbers_sent.wait();
  rows_sent.wait();
  device_.run(kernel::ScatterRows{.rows = rows, .indices = numbers, .table = gradient});
}

}  // namespace braid

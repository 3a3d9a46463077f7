#include "distopt/sparse_sum.h"

#include <algorithm>

#include "parallel/comm/host_messages.h"

namespace braid {

SparseSum::SparseSum(const BucketLayout& bucket, const RankContext& context)
    : table_(*bucket.parameters.front()), context_(context) {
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
  const uint64_t most =
      std::ranges::max(gather_numbers(context_.groups.data(), context_.device, {rows_.size()}));
  rows_.resize(std::max<size_t>({most, rows_.size(), 1}), -1);
}

void SparseSum::run(const Tensor& bucket, float prescale) const {
  Device& device = context_.device;
  Communicator& data_ranks = context_.groups.data();
  const Tensor gradient = bucket.slice_rows({0, table_.size()}).reshape(table_.rows(), table_.columns());
  const Tensor own_numbers = device.upload(rows_);
  const Tensor numbers = device.empty(DType::Int32, own_numbers.size() * data_ranks.size());
  const Tensor rows = device.empty(DType::Float32, numbers.size(), gradient.columns());
  const Tensor own_rows = rows.slice_rows(even_part(rows.rows(), data_ranks.size(), data_ranks.rank()));
  device.run(kernel::GatherRows{.table = gradient, .indices = own_numbers, .out = own_rows});
  device.scale(own_rows, prescale);
  Transfer numbers_sent = data_ranks.all_gather(own_numbers, numbers);
  Transfer rows_sent = data_ranks.all_gather(own_rows, rows);
  device.run(kernel::Fill{.out = gradient});
  numbers_sent.wait();
  rows_sent.wait();
  device.run(kernel::ScatterRows{.rows = rows, .indices = numbers, .table = gradient});
}

}  // namespace braid

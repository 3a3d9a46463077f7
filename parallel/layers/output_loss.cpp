#include "parallel/layers/output_loss.h"

#include <algorithm>

#include "parallel/layers/regions.h"

namespace braid {
namespace {

// Chunks of the scored rows against this rank's part of the vocabulary.
class ChunkedLoss {
 public:
  ChunkedLoss(Pass& pass, const Variable& hidden, const Parameter& weight, Communicator& tensor)
      : pass_(pass),
        tensor_(tensor),
        hidden_(hidden.value),
        weight_(pass.weight(&weight)),
        weight_gradient_(gradient_of(pass.recording() ? &weight : nullptr)),
        first_token_(weight.pieces().front().rows.begin),
        loss_(pass.device().zeros(DType::Float32, 1)) {
    if (hidden.gradient)
      hidden_gradient_ = pass.device().zeros(hidden_.dtype(), hidden_.rows(), hidden_.columns());
  }

  void add(Range chunk) {
    const Tensor rows = pass_.batch().scored_rows.slice_rows(chunk);
    const Tensor inputs = pass_.empty(chunk.size(), hidden_.columns());
    pass_.run(op::GatherRows{.table = hidden_, .indices = rows, .out = inputs});
    const Tensor gradient = score(inputs, pass_.batch().labels.slice_rows(chunk));
    if (*weight_gradient_) {
      pass_.run(op::Gemm{
          .a = gradient, .b = inputs, .out = *weight_gradient_, .transpose_a = true, .accumulate = true});
    }
    if (hidden_gradient_) {
      const Tensor input_gradient = pass_.device().empty_like(inputs);
      pass_.run(op::Gemm{.a = gradient, .b = *weight_, .out = input_gradient});
      pass_.run(op::ScatterRows{.rows = input_gradient, .indices = rows, .table = hidden_gradient_});
    }
  }

  const Tensor& loss() const { return loss_; }
  const Tensor& hidden_gradient() const { return hidden_gradient_; }

 private:
  // Adds to the loss, and returns the logits' gradient if anything needs it. Three numbers a row cross ranks.
  Tensor score(const Tensor& inputs, const Tensor& labels) {
    Device& device = pass_.device();
    const int64_t rows = inputs.rows();
    const op::LogitShard shard{device.empty(DType::Float32, rows, (*weight_).rows()), labels, first_token_};
    pass_.run(op::Gemm{.a = inputs, .b = *weight_, .out = shard.logits, .transpose_b = true});

    const Tensor statistics =
        device.empty(DType::Float32, rows * tensor_.size(), op::LogitStatistics::kColumns);
    const Tensor own = statistics.slice_rows(even_part(statistics.rows(), tensor_.size(), tensor_.rank()));
    pass_.run(op::LogitStatistics{.shard = shard, .statistics = own});
    tensor_.all_gather(own, statistics).wait();

    Tensor gradient;
    if (*weight_gradient_ || hidden_gradient_) {
      gradient = inputs.dtype() == DType::Float32 ? shard.logits : pass_.empty(rows, shard.logits.columns());
    }
    pass_.run(op::CrossEntropy{.shard = shard,
                               .statistics = statistics,
                               .loss = loss_,
                               .gradient = gradient,
                               .gradient_scale = pass_.options().loss_seed});
    return gradient;
  }

  Pass& pass_;
  Communicator& tensor_;
  Tensor hidden_;
  WeightLease weight_;
  Lease weight_gradient_;
  int64_t first_token_;
  Tensor loss_, hidden_gradient_;
};

}  // namespace

Variable output_loss(Pass& pass, const Variable& hidden, Parameter& weight, const RankGroups& groups,
                     int64_t logits_per_chunk) {
  const std::vector<int32_t>& labels = pass.host_batch().labels;
  const int64_t vocabulary = weight.spec().segments.front().rows;
  require(std::ranges::all_of(labels, [&](int32_t label) { return 0 <= label && label < vocabulary; }),
          "a label lies outside the vocabulary of {}", vocabulary);

  const Variable whole = enter_region(pass, hidden, groups);
  ChunkedLoss chunks(pass, whole, weight, groups.tensor());
  // From the largest share, so that all tensor ranks cut alike.
  const int64_t most_rows =
      std::max<int64_t>(1, logits_per_chunk / ceil_div(vocabulary, groups.tensor().size()));
  const int64_t count = ceil_div(std::ssize(labels), most_rows);
  for (int64_t chunk = 0; chunk < count; ++chunk) chunks.add(even_part(std::ssize(labels), count, chunk));

  if (whole.gradient) {
    pass.tape().record({}, [&pass, gradient = whole.gradient, term = chunks.hidden_gradient()] {
      gradient.add(pass.device(), term);
    });
  }
  return {.value = chunks.loss()};
}

Variable output_logits(Pass& pass, const Variable& hidden, const Parameter& weight,
                       const RankGroups& groups) {
  const Tensor& rows = pass.batch().scored_rows;
  const Tensor inputs = pass.empty(rows.size(), weight.columns());
  const Tensor logits = pass.device().empty(DType::Float32, rows.size(), weight.rows());
  pass.run(op::GatherRows{.table = enter_region(pass, hidden, groups).value, .indices = rows, .out = inputs});
  pass.run(op::Gemm{.a = inputs, .b = *pass.weight(&weight), .out = logits, .transpose_b = true});
  return {.value = logits};
}

}  // namespace braid

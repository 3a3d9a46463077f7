#include "distopt/whole_matrices.h"

#include <algorithm>
#include <map>

namespace braid {
namespace {

// This tensor rank's share of one logical matrix.
struct Matrix {
  const MatrixBucket* home = nullptr;
  const Piece* piece = nullptr;
  int64_t rows = 0, columns = 0;  // of the whole
  Split split = Split::None;
  Range place;                     // in the bucket
  std::span<const int64_t> turns;  // as in Segment

  // The share's elements that a rank of the shard group owns.
  Range owned_by(int rank) const {
    const Bucket& bucket = *home->bucket;
    if (!bucket.shards(Sharding::State)) return {0, place.size()};
    const Range owned =
        overlap(place, even_part(bucket.layout.size, bucket.layout.shard_group->size(), rank));
    return owned.size() > 0 ? owned.shifted(-place.begin) : Range();
  }

  // The slice of `of_bucket`, a tensor over this rank's owned elements, that belongs to this matrix.
  Tensor own_part(const Tensor& of_bucket) const {
    const Range owned = home->bucket->owned;
    return of_bucket ? of_bucket.slice_rows(overlap(place, owned).shifted(-owned.begin)) : Tensor();
  }

  kernel::Update own_update() const {
    kernel::Update update = home->update;
    for (Tensor* tensor : {&update.master, &update.gradient, &update.rounded}) *tensor = own_part(*tensor);
    return update;
  }

  Tensor own_proposal(Device& device, const MatrixRule& rule) const {
    Tensor proposal;
    home->moments->update(device, *home->bucket, overlap(place, home->bucket->owned), home->rounding_key,
                          [&](std::span<const Tensor> moments) {
                            proposal = rule.propose(device, own_update(), moments.front());
                          });
    return proposal;
  }
};

// For each rank of a group, the tensors that go to it or come from it, in order.
using Parcels = std::vector<std::vector<Tensor>>;

void trade(Device& device, Communicator& group, DType dtype, const Parcels& sent, const Parcels& received) {
  const int self = group.rank();
  for (size_t i = 0; i < sent[self].size(); ++i) device.run(kernel::Copy{sent[self][i], received[self][i]});
  if (group.size() == 1) return;
  // Calls visit(tensor, its range of the buffer) for what travels, and returns each rank's number of
  // elements.
  const auto lay_out = [&](const Parcels& parcels, auto visit) {
    std::vector<int64_t> sizes(parcels.size());
    int64_t at = 0;
    for (int rank = 0; rank < group.size(); ++rank) {
      for (const Tensor& tensor : rank == self ? std::span<const Tensor>() : std::span(parcels[rank])) {
        visit(tensor, Range{at, at + tensor.size()});
        at += tensor.size();
        sizes[rank] += tensor.size();
      }
    }
    return sizes;
  };
  int64_t sending = 0, receiving = 0;
  const std::vector<int64_t> sent_sizes =
      lay_out(sent, [&](const Tensor& /*tensor*/, Range at) { sending = at.end; });
  const std::vector<int64_t> received_sizes =
      lay_out(received, [&](const Tensor& /*tensor*/, Range at) { receiving = at.end; });
  const Tensor out = device.empty(dtype, sending), in = device.empty(dtype, receiving);
  lay_out(sent, [&](const Tensor& tensor, Range at) {
    device.run(kernel::Copy{tensor, out.slice_rows(at).reshape(tensor.rows(), tensor.columns())});
  });
  group.all_to_all(out, sent_sizes, in, received_sizes).wait();
  lay_out(received, [&](const Tensor& tensor, Range at) {
    device.run(kernel::Copy{in.slice_rows(at).reshape(tensor.rows(), tensor.columns()), tensor});
  });
}

// Up to one matrix for each rank. Matrix i goes to rank i % n of the n ranks that shard it, and there to
// tensor rank i / n. A matrix that the tensor ranks do not split is transformed by each of them.
class Round {
 public:
  Round(std::span<const Matrix> matrices, const MatrixRule& rule, MatrixArithmetic arithmetic,
        const RankContext& context)
      : matrices_(matrices),
        rule_(rule),
        dtype_(arithmetic.dtype),
        precision_(arithmetic.precision),
        device_(context.device),
        tensor_(context.groups.tensor_for(matrices.front().home->bucket->layout.traits())),
        shards_(*matrices.front().home->bucket->layout.shard_group),
        owned_(shards_.size()),
        gathered_(shards_.size()) {}

  void run() {
    std::vector<Tensor> values;  // what this rank owns of each matrix: first the proposal, and then the step
    for (size_t i = 0; i < matrices_.size(); ++i) {
      const Matrix& matrix = matrices_[i];
      const int target = static_cast<int>(i % shards_.size());
      const bool owns_some = matrix.owned_by(shards_.rank()).size() > 0;
      values.push_back(owns_some ? matrix.own_proposal(device_, rule_) : Tensor());
      if (owns_some) owned_[target].push_back(values.back());
      if (target == shards_.rank()) take(matrix);
    }
    gather();
    transform_shares();
    trade(device_, shards_, dtype_, gathered_, owned_);
    for (size_t i = 0; i < matrices_.size(); ++i) {
      if (values[i]) rule_.finish(device_, matrices_[i].own_update(), values[i]);
    }
  }

 private:
  struct Share {
    const Matrix* matrix = nullptr;
    Tensor values;
  };

  void take(const Matrix& matrix) {
    const Tensor share = device_.empty(dtype_, matrix.piece->rows.size(), matrix.piece->columns.size());
    shares_.push_back({&matrix, share});
    for (int rank = 0; rank < shards_.size(); ++rank) {
      if (const Range owned = matrix.owned_by(rank); owned.size() > 0)
        gathered_[rank].push_back(share.flat().slice_rows(owned));
    }
  }

  // Without the distributed optimizer, a rank has the proposals of its matrices already.
  void gather() {
    if (matrices_.front().home->bucket->shards(Sharding::State))
      return trade(device_, shards_, dtype_, owned_, gathered_);
    const int self = shards_.rank();
    for (size_t i = 0; i < owned_[self].size(); ++i)
      device_.run(kernel::Copy{owned_[self][i], gathered_[self][i]});
  }

  void transform_shares() {
    if (shares_.empty()) return;
    if (matrices_.front().split == Split::None || tensor_.size() == 1)
      return transform(*shares_.front().matrix, shares_.front().values);
    Parcels of_shares(tensor_.size()), of_whole(tensor_.size());
    for (size_t rank = 0; rank < shares_.size(); ++rank) of_shares[rank] = {shares_[rank].values};
    Tensor whole;
    if (tensor_.rank() < std::ssize(shares_)) {
      const Matrix& own = *shares_[tensor_.rank()].matrix;
      whole = device_.empty(dtype_, own.rows, own.columns);
      for (int rank = 0; rank < tensor_.size(); ++rank)
        of_whole[rank] = {own.split == Split::Rows
                              ? whole.slice_rows(even_part(own.rows, tensor_.size(), rank))
                              : whole.slice_columns(even_part(own.columns, tensor_.size(), rank))};
    }
    trade(device_, tensor_, dtype_, of_shares, of_whole);
    if (whole) transform(*shares_[tensor_.rank()].matrix, whole);
    trade(device_, tensor_, dtype_, of_whole, of_shares);
  }

  void transform(const Matrix& matrix, const Tensor& whole) const {
    rule_.transform_maps(device_, whole, matrix.turns, precision_);
  }

  std::span<const Matrix> matrices_;
  const MatrixRule& rule_;
  DType dtype_;
  MatmulPrecision precision_;
  Device& device_;
  Communicator &tensor_, &shards_;
  std::vector<Share> shares_;  // of the matrices that come to this rank of the shard group
  Parcels owned_, gathered_;
};

}  // namespace

// Tensor ranks cut their buckets differently, so the matrices are put in an order that depends on their specs
// alone. Sorting by size also gives the ranks of a round about equal work.
void update_whole_matrices(const std::vector<MatrixBucket>& buckets, const MatrixRule& rule,
                           MatrixArithmetic arithmetic, const RankContext& context) {
  std::map<std::pair<bool, bool>, std::vector<Matrix>> by_placement;
  for (const MatrixBucket& home : buckets) {
    const BucketLayout& layout = home.bucket->layout;
    for (size_t i = 0; i < layout.parameters.size(); ++i) {
      const ParameterSpec& spec = layout.parameters[i]->spec();
      for (size_t segment = 0; segment < spec.segments.size(); ++segment) {
        const Piece& piece = layout.parameters[i]->pieces()[segment];
        by_placement[{spec.is_of_expert, spec.split != Split::None}].push_back(
            {&home, &piece, spec.segments[segment].rows, spec.columns, spec.split,
             Range{0, piece.size()}.shifted(layout.places[i].begin + piece.offset),
             spec.segments[segment].turns});
      }
    }
  }
  for (auto& [placement, matrices] : by_placement) {
    std::ranges::sort(matrices, {}, [](const Matrix& matrix) {
      return std::pair(matrix.rows * matrix.columns, std::string_view(matrix.piece->name));
    });
    const BucketLayout& layout = matrices.front().home->bucket->layout;
    const size_t ranks = static_cast<size_t>(layout.shard_group->size()) *
                         (placement.second ? context.groups.tensor_for(layout.traits()).size() : 1);
    for (size_t first = 0; first < matrices.size(); first += ranks)
      Round(std::span(matrices).subspan(first, std::min(ranks, matrices.size() - first)), rule, arithmetic,
            context)
          .run();
  }
}

}  // namespace braid

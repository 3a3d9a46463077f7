#include "parallel/experts/dispatch.h"

#include <numeric>

namespace braid {
namespace {

using RowCounts = std::vector<int64_t>;

// The sort of the `chosen` among some experts, with its results allocated. The input has `rows` rows.
kernel::SortCopies sort_of(Device& device, const Tensor& chosen, const Tensor& coordinates, int64_t rows,
                           Range experts) {
  return {.chosen = chosen,
          .coordinates = coordinates,
          .offsets = device.empty(DType::Int32, experts.size() + 1),
          .tokens = device.empty(DType::Int32, chosen.size()),
          .labels = device.empty(DType::Int32, chosen.size(), kernel::SortCopies::kLabels),
          .copies = device.empty(DType::Int32, rows, chosen.columns()),
          .first_expert = experts.begin};
}

Tensor exchanged(Device& device, Communicator& group, const Tensor& rows, RowCounts sent,
                 RowCounts received) {
  Tensor out = device.empty(rows.dtype(), std::reduce(received.begin(), received.end()), rows.columns());
  for (RowCounts* counts : {&sent, &received}) {
    for (int64_t& count : *counts) count *= rows.columns();
  }
  group.all_to_all(rows, sent, out, received).wait();
  return out;
}

// The way back runs whether or not a gradient has reached this rank, since the other ranks wait.
Variable exchange(Pass& pass, Communicator& group, const Variable& rows, const RowCounts& sent,
                  const RowCounts& received) {
  Variable out{exchanged(pass.device(), group, rows.value, sent, received)};
  if (!rows.gradient || !pass.recording()) return out;
  out.gradient = Gradient::wanted();
  pass.tape().record({}, [&pass, &group, sent, received, in_gradient = rows.gradient, gradient = out.gradient,
                          height = out.value.rows(), width = out.value.columns()] {
    Device& device = pass.device();
    const Tensor arrived = gradient.take();
    // NOLINTNEXTLINE(readability-suspicious-call-argument): the gradient goes the other way
    in_gradient.add(device, exchanged(device, group,
                                      arrived ? arrived : device.zeros(pass.options().dtype, height, width),
                                      received, sent));
  });
  return out;
}

}  // namespace

Dispatch::Dispatch(Pass& pass, const Tensor& chosen, int64_t experts, Communicator& group)
    : pass_(pass), group_(group) {
  Device& device = pass.device();
  kernel::SortCopies sort =
      sort_of(device, chosen, pass.batch().coordinates, pass.host_batch().rows(), {0, experts});
  weight_places_ = sort.places = device.empty(DType::Int32, chosen.size());
  pass.run(sort);
  sorted_ = {sort.tokens, sort.copies};
  if (group.size() > 1) {
    count_messages(sort);
    const ExpertRows arrived{.labels = exchanged(device, group, sort.labels, sent_, received_)};
    sort = sort_of(device, arrived.experts(), arrived.coordinates(), arrived.labels.rows(),
                   even_part(experts, group.size(), group.rank()));
    pass.run(sort);
    regrouped_ = {sort.tokens, sort.copies};
  }
  rows_ = std::make_shared<const ExpertRows>(ExpertRows{sort.offsets, sort.labels});
}

// In a dry run, whose tensors have no values, the tokens of every rank take the experts in turn.
void Dispatch::count_messages(const kernel::SortCopies& own) {
  Device& device = pass_.device();
  const int64_t experts = own.offsets.size() - 1, copies = own.chosen.size();
  const Tensor gathered = device.empty(DType::Int32, group_.size() * own.offsets.size());
  group_.all_gather(own.offsets, gathered).wait();
  std::vector<int32_t> offsets(gathered.size());
  device.backend().read(gathered, offsets.data());
  const auto first_copy = [&](int sender, int64_t expert) -> int64_t {
    if (device.is_dry()) return copies / experts * expert + std::min(expert, copies % experts);
    return offsets[sender * (experts + 1) + expert];
  };
  const auto rows_between = [&](int sender, int receiver) {
    const Range held = even_part(experts, group_.size(), receiver);
    return first_copy(sender, held.end) - first_copy(sender, held.begin);
  };
  for (int member = 0; member < group_.size(); ++member) {
    sent_.push_back(rows_between(group_.rank(), member));
    received_.push_back(rows_between(member, group_.rank()));
  }
}

Variable Dispatch::send(const Variable& tokens) const {
  Variable copies = ops::copy_rows(pass_, tokens, sorted_);
  if (group_.size() == 1) return copies;
  return ops::copy_rows(pass_, exchange(pass_, group_, copies, sent_, received_), regrouped_);
}

Variable Dispatch::bring_back(Variable copies, const Variable& weights) const {
  if (group_.size() > 1)
    copies = exchange(pass_, group_, ops::sum_copies(pass_, copies, regrouped_), received_, sent_);
  return ops::sum_copies(pass_, copies, sorted_, ops::take_elements(pass_, weights, weight_places_));
}

}  // namespace braid

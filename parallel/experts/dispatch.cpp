#include "parallel/experts/dispatch.h"

namespace braid {
namespace {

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

}  // namespace

Dispatch::Dispatch(Pass& pass, const Tensor& chosen, Range rows, int64_t experts, const RankGroups& groups)
    : pass_(pass), groups_(groups), group_(groups.expert()) {
  Device& device = pass.device();
  const Range tokens{std::min(rows.begin, chosen.rows()), std::min(rows.end, chosen.rows())};
  kernel::SortCopies sort = sort_of(device, chosen.slice_rows(tokens),
                                    pass.batch().coordinates.slice_rows(rows), rows.size(), {0, experts});
  weight_places_ = sort.places = device.empty(DType::Int32, sort.chosen.size());
  pass.run(sort);
  sorted_ = {sort.tokens, sort.copies};
  if (group_.size() > 1) {
    count_messages(sort);
    const ExpertRows arrived{.labels = way_there_.run_whole({device, groups}, sort.labels)};
    sort = sort_of(device, arrived.experts(), arrived.coordinates(), arrived.labels.rows(),
                   even_part(experts, group_.size(), group_.rank()));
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
    way_there_.sent.push_back(rows_between(group_.rank(), member));
    way_there_.received.push_back(rows_between(member, group_.rank()));
  }
}

// Tokens and the gradients of the experts' outputs are the same on the ranks that split an expert. What the
// experts compute from either is a term of a sum, except in exact mode. The backward pass runs whether or not
// a gradient has reached this rank, since the other ranks wait.
Variable Dispatch::exchange(const Variable& rows, bool returns) const {
  using Values = RowExchange::Values;
  const Values computed = groups_.is_exact() ? Values::Same : Values::Terms;
  const RankContext context{pass_.device(), groups_};
  const RowExchange way = returns ? way_there_.reversed() : way_there_;
  Variable out{way.run(context, rows.value, returns ? computed : Values::Same)};
  if (!rows.gradient || !pass_.recording()) return out;
  out.gradient = Gradient::wanted();
  pass_.tape().record({}, [context, back = way.reversed(), values = returns ? Values::Same : computed,
                           in_gradient = rows.gradient, gradient = out.gradient, dtype = out.value.dtype(),
                           height = out.value.rows(), width = out.value.columns()] {
    const Tensor arrived = gradient.take();
    in_gradient.add(
        context.device,
        back.run(context, arrived ? arrived : context.device.zeros(dtype, height, width), values));
  });
  return out;
}

Variable Dispatch::send(const Variable& tokens) const {
  Variable copies = ops::copy_rows(pass_, tokens, sorted_);
  if (group_.size() == 1) return copies;
  return ops::copy_rows(pass_, exchange(copies, false), regrouped_);
}

Variable Dispatch::bring_back(Variable copies, const Variable& weights) const {
  if (group_.size() > 1) copies = exchange(ops::sum_copies(pass_, copies, regrouped_), true);
  return ops::sum_copies(pass_, copies, sorted_, ops::take_elements(pass_, weights, weight_places_));
}

}  // namespace braid

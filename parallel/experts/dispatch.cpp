#include "parallel/experts/dispatch.h"

#include <numeric>

#include "megatron_core/support/lists.h"
#include "parallel/comm/host_messages.h"

namespace braid {
namespace {

using RowCounts = std::vector<int64_t>;

// `rows` has each copy's row. A row's copies are listed in their own order, so a token's experts are always
// summed by their numbers.
ops::RowCopies row_copies(Device& device, const std::vector<int32_t>& rows, int64_t row_count, int64_t each) {
  std::vector<int32_t> copies(row_count * each, -1), found(row_count);
  for (int32_t copy = 0; copy < std::ssize(rows); ++copy)
    copies[rows[copy] * each + found[rows[copy]]++] = copy;
  return {device.upload(rows), device.upload(copies, each)};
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

// The way back goes on the tape whether or not this rank has a gradient for it, since the other ranks wait.
Variable exchange(Pass& pass, Communicator& group, const Variable& rows, const RowCounts& sent,
                  const RowCounts& received, bool has_backward) {
  Variable out{exchanged(pass.device(), group, rows.value, sent, received)};
  if (!has_backward || !pass.recording()) return out;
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

Dispatch::Dispatch(Pass& pass, std::span<const int32_t> chosen, int64_t each, int64_t experts,
                   Communicator& group)
    : pass_(pass), group_(group) {
  std::vector<uint64_t> counts(experts), next(experts);
  for (const int32_t expert : chosen) ++counts[expert];
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), uint64_t{0});
  std::vector<int32_t> rows(chosen.size()), weight_places(chosen.size());
  for (int64_t i = 0; i < std::ssize(chosen); ++i) {
    const uint64_t copy = next[chosen[i]]++;
    rows[copy] = static_cast<int32_t>(i / each);
    weight_places[copy] = static_cast<int32_t>(i / each * experts + chosen[i]);
  }
  sorted_ = row_copies(pass.device(), rows, pass.host_batch().rows(), each);
  weight_places_ = pass.device().upload(weight_places);

  std::vector<int32_t> coordinates = pass.host_batch().coordinates_of(rows).coordinates;
  if (group.size() > 1) coordinates = meet_other_ranks(coordinates, counts);
  const Tensor on_device = pass.device().upload(coordinates, 2);
  Range own;
  for (int64_t expert = 0; expert < std::ssize(counts); ++expert) {
    own = {own.end, own.end + static_cast<int64_t>(counts[expert])};
    if (own.size() == 0) continue;
    const MicroBatch on_host{
        .coordinates = {coordinates.begin() + 2 * own.begin, coordinates.begin() + 2 * own.end}};
    loads_.push_back(
        {expert, std::make_shared<const OtherRows>(OtherRows{on_host, on_device.slice_rows(own)})});
  }
}

std::vector<int32_t> Dispatch::meet_other_ranks(const std::vector<int32_t>& coordinates,
                                                std::vector<uint64_t>& counts) {
  Device& device = pass_.device();
  const int64_t experts = std::ssize(counts), held = experts / group_.size();
  const std::vector<uint64_t> of_all = gather_numbers(group_, device, counts);
  std::vector<std::vector<int32_t>> arrivals(held);
  int32_t arrived = 0;
  for (int member = 0; member < group_.size(); ++member) {
    // In a dry run, all ranks are taken to route alike.
    const uint64_t* theirs = device.is_dry() ? counts.data() : &of_all[member * experts];
    const int32_t earlier = arrived;
    for (int64_t expert = 0; expert < held; ++expert) {
      for (uint64_t copy = 0; copy < theirs[group_.rank() * held + expert]; ++copy)
        arrivals[expert].push_back(arrived++);
    }
    received_.push_back(arrived - earlier);
    sent_.push_back(static_cast<int64_t>(
        std::reduce(counts.begin() + member * held, counts.begin() + (member + 1) * held)));
  }
  counts.clear();
  std::vector<int32_t> order;
  for (const std::vector<int32_t>& rows : arrivals) {
    counts.push_back(rows.size());
    order.insert(order.end(), rows.begin(), rows.end());
  }
  regrouped_ = row_copies(device, order, arrived, 1);
  MicroBatch as_arrived{.coordinates = std::vector<int32_t>(2 * order.size())};
  device.backend().read(exchanged(device, group_, device.upload(coordinates, 2), sent_, received_),
                        as_arrived.coordinates.data());
  return as_arrived.coordinates_of(order).coordinates;
}

std::vector<Variable> Dispatch::send(const Variable& tokens) const {
  Variable copies = ops::copy_rows(pass_, tokens, sorted_);
  if (group_.size() > 1)
    copies = ops::copy_rows(
        pass_, exchange(pass_, group_, copies, sent_, received_, static_cast<bool>(tokens.gradient)),
        regrouped_);
  const auto height = [](const Load& load) { return load.rows->coordinates.rows(); };
  return ops::split_rows(pass_, copies, transformed(loads_, height));
}

Variable Dispatch::bring_back(const std::vector<Variable>& outputs, int64_t width, const Variable& weights,
                              bool has_backward) const {
  Variable copies = outputs.empty() ? Variable{pass_.empty(0, width)} : ops::join_rows(pass_, outputs);
  if (group_.size() > 1) {
    copies =
        exchange(pass_, group_, ops::sum_copies(pass_, copies, regrouped_), received_, sent_, has_backward);
  } else if (has_backward && pass_.recording() && !copies.gradient) {
    copies.gradient = Gradient::wanted();  // so that the rest of the tape does not depend on the routing
  }
  return ops::sum_copies(
      pass_, copies, sorted_,
      ops::take_rows(pass_, ops::reshape(pass_, weights, weights.value.size()), weight_places_));
}

}  // namespace braid

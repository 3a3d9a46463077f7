#include "parallel/rank_context.h"

#include <numeric>

namespace braid {

RankGroups::RankGroups(Transport& transport, const Layout& layout)
    : sequence_parallel_(layout.sequence_parallel) {
  const RankGrid grid = layout.grid();
  require(grid.size() == transport.size(), "a grid of {} ranks cannot run on {}", grid.size(),
          transport.size());
  std::vector<int> everyone(grid.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  const auto join = [&](const char* name, const std::vector<int>& ranks) {
    return std::make_unique<MeteredCommunicator>(transport, name, ranks);
  };
  world_ = join("world", everyone);
  for (size_t axis = 0; axis < axes_.size(); ++axis)
    axes_[axis] = join(kAxisNames[axis], grid.line(transport.rank(), static_cast<Axis>(axis)));
  const std::vector<int> stages = grid.line(transport.rank(), Axis::Pipeline);
  pipeline_backward_ = join("backward pipeline", stages);
  embedding_ =
      join("embedding", is_first_stage() != is_last_stage() ? std::vector{stages.front(), stages.back()}
                                                            : std::vector{transport.rank()});
}

int64_t RankGroups::bytes_sent(Axis axis) const {
  return along(axis).bytes_sent() +
         (axis == Axis::Pipeline ? pipeline_backward_->bytes_sent() + embedding_->bytes_sent() : 0);
}

void RankGroups::record_on(Timeline* timeline) const {
  for (const Group& group : axes_) group->record_on(timeline);
  for (const Group* group : {&world_, &pipeline_backward_, &embedding_}) (*group)->record_on(timeline);
}

Range RankGroups::resident_rows(int64_t rows) const {
  return sequence_parallel_ ? even_part(rows, tensor().size(), tensor().rank()) : Range{0, rows};
}

bool RankGroups::is_primary_for(const ParameterSpec& spec) const {
  return (spec.split != Split::None || tensor().rank() == 0) &&
         (spec.tie_group.empty() || embedding().rank() == 0);
}

void RankContext::record_on(Timeline* timeline) const {
  device.record_on(timeline);
  groups.record_on(timeline);
}

void RankContext::barrier() const {
  const Tensor token = device.zeros(DType::Float32, 1);
  groups.world().all_reduce(token).wait();
  device.backend().synchronize();
}

}  // namespace braid

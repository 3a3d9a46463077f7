// One rank's whole world: its device and its groups. Everything that needs either is handed this.
#pragma once

#include "megatron_core/backend/device.h"
#include "megatron_core/module/parameter.h"
#include "parallel/comm/metered_communicator.h"
#include "parallel/layout.h"

namespace braid {

// A rank's groups, with no device: all that building a model takes.
class RankGroups : Pinned {
 public:
  RankGroups(Transport& transport, const Layout& layout);

  Communicator& world() const { return *world_; }
  Communicator& tensor() const { return along(Axis::Tensor); }
  Communicator& data() const { return along(Axis::Data); }
  Communicator& pipeline() const { return along(Axis::Pipeline); }
  // The same ranks. Gradients have a channel of their own, since two stages may send each other both kinds.
  Communicator& pipeline_backward() const { return *pipeline_backward_; }
  // The first and the last stage, which share tied parameters. A stage between them is alone in its group.
  Communicator& embedding() const { return *embedding_; }

  bool sequence_parallel() const { return sequence_parallel_; }
  bool is_first_stage() const { return pipeline().rank() == 0; }
  bool is_last_stage() const { return pipeline().rank() == pipeline().size() - 1; }
  Share tensor_share() const { return {tensor().rank(), tensor().size()}; }
  // Which of a micro-batch's rows this rank holds between the tensor-parallel layers.
  Range resident_rows(int64_t rows) const;
  // Among the tensor and pipeline ranks that hold the same values of a parameter, whether this is the one
  // that counts them in the norm and writes them to files.
  bool is_primary_for(const ParameterSpec& spec) const;

  // So far, by this rank. The pipeline's include the sums of tied gradients.
  int64_t bytes_sent(Axis axis) const;
  void record_on(Timeline* timeline) const;

 private:
  using Group = std::unique_ptr<MeteredCommunicator>;

  MeteredCommunicator& along(Axis axis) const { return *axes_[static_cast<size_t>(axis)]; }

  Group world_, pipeline_backward_, embedding_;
  std::array<Group, kAxisNames.size()> axes_;
  bool sequence_parallel_;
};

struct RankContext {
  Device& device;
  const RankGroups& groups;

  // Returns once every rank has called it.
  void barrier() const;
  // Operations and transfers go on this timeline, until it is set to null again.
  void record_on(Timeline* timeline) const;
};

}  // namespace braid

// One rank's whole world: its device and its groups. Everything that needs either is handed this.
#pragma once

#include "megatron_core/backend/device.h"
#include "megatron_core/module/parameter.h"
#include "parallel/comm/metered_communicator.h"
#include "parallel/layout.h"
#include "parallel/placement.h"

namespace braid {

// A rank's groups, with no device: all that building a model takes.
class RankGroups : Pinned {
 public:
  RankGroups(Transport& transport, const Layout& layout);

  // The ranks that differ from this one only on these axes: one axis, all of them, or a set of placement.h.
  Communicator& along(Axes axes) const;
  Communicator& world() const { return along(Axes::all()); }
  Communicator& tensor() const { return along(Axis::Tensor); }
  Communicator& data() const { return along(Axis::Data); }
  Communicator& pipeline() const { return along(Axis::Pipeline); }
  // The pipeline's ranks again. Gradients have a channel of their own, since two stages may send each other
  // both kinds.
  Communicator& pipeline_backward() const { return *pipeline_backward_; }
  // The first and the last stage, which share tied parameters. A stage between them is alone in its group.
  Communicator& embedding() const { return *embedding_; }

  bool sequence_parallel() const { return sequence_parallel_; }
  bool is_first_stage() const { return pipeline().rank() == 0; }
  bool is_last_stage() const { return pipeline().rank() == pipeline().size() - 1; }
  Share tensor_share() const { return {tensor().rank(), tensor().size()}; }
  // Which share of a global batch's samples this rank takes.
  Share sample_share() const { return {grid_.place(rank_, kSampleAxes), grid_.size(kSampleAxes)}; }
  // Which of a micro-batch's rows this rank holds between the tensor-parallel layers.
  Range resident_rows(int64_t rows) const;
  // Several ranks may hold the same shard of a parameter. One of them is primary: it alone counts that shard
  // in the gradient norm, and writes it to files.
  bool is_primary_for(const ParameterSpec& spec) const;

  // The bytes that this rank has sent so far in groups whose slowest axis is this one. The pipeline's include
  // the sums of tied gradients, and the world's are not counted.
  int64_t bytes_sent(Axis axis) const;
  void record_on(Timeline* timeline) const;

 private:
  struct Group {
    Axes axes;
    std::unique_ptr<MeteredCommunicator> communicator;
  };

  RankGrid grid_;
  int rank_;
  std::vector<Group> groups_;
  Communicator* pipeline_backward_;
  Communicator* embedding_;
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

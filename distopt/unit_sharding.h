// FSDP: a unit's whole weights and gradients exist only while the unit runs.
#pragma once

#include "distopt/gradient_reducer.h"

namespace braid {

// While one unit runs, the next unit's weights are gathered and the previous unit's gradients are reduced.
class UnitSharding final : public Unit::Listener, Pinned {
 public:
  UnitSharding(Module& model, ParameterBuffers& buffers, GradientReducer& reducer,
               const RankContext& context);

  void begin(const Unit& unit, Unit::Direction direction) override;
  void end(const Unit& unit) override;
  void gradients_added(const Unit& unit) override;

  // Calls `body` with every unit's weights gathered, if they fit in `spare_bytes` on all ranks.
  void with_all_gathered(int64_t spare_bytes, const std::function<void()>& body);

 private:
  struct Buckets {
    std::vector<Bucket*> gathered, reduced;
  };

  void fetch(const Unit& unit, Unit::Direction direction);
  void gather(Bucket& bucket);

  std::deque<Bucket>& all_;
  GradientReducer& reducer_;
  RankContext context_;
  std::unordered_map<const Unit*, Buckets> buckets_;
  bool keeps_gathered_ = false;
};

}  // namespace braid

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

 private:
  struct Buckets {
    std::vector<Bucket*> gathered, reduced;
  };

  void fetch(const Unit& unit, Unit::Direction direction);

  GradientReducer& reducer_;
  RankContext context_;
  std::unordered_map<const Unit*, Buckets> buckets_;
};

}  // namespace braid

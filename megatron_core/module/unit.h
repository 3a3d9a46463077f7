// A unit is a module whose parameters are used together: a layer, the embeddings, or the output layer. A
// stage is a chain of units. A store that cannot keep all parameters at hand listens for when each unit runs.
#pragma once

#include "megatron_core/module/module.h"

namespace braid {

class Unit final : public Wrapper {
 public:
  enum class Direction { Forward, Backward };

  // A listener's calls depend on the schedule alone, never on the data, so they may start collectives.
  class Listener {
   public:
    virtual void begin(const Unit& unit, Direction direction) = 0;
    virtual void end(const Unit& unit) = 0;
    // One micro-batch has added all that it will to the gradients of the unit's own parameters.
    virtual void gradients_added(const Unit& unit) = 0;

   protected:
    ~Listener() = default;
  };

  // `previous` is the preceding unit in the same chunk, or null. `borrowed` lists the parameters that this
  // unit uses but an earlier unit owns.
  Unit(std::unique_ptr<Module> inner, int chunk, Unit* previous, Parameters borrowed = {});

  Variable forward(Pass& pass, const Variable& input) override;

  int chunk() const { return chunk_; }
  // The unit that a pass comes to next, or null.
  const Unit* after(Direction direction) const { return direction == Direction::Forward ? next_ : previous_; }
  const Parameters& borrowed() const { return borrowed_; }

  void borrow(Parameter& parameter) { borrowed_.push_back(&parameter); }

  void attach(Listener& listener);

 private:
  int chunk_;
  const Unit* previous_;
  const Unit* next_ = nullptr;
  Parameters borrowed_, own_;
  Listener* listener_ = nullptr;
};

}  // namespace braid

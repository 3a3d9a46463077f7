#include "megatron_core/module/unit.h"

namespace braid {

Unit::Unit(std::unique_ptr<Module> inner, int chunk, Unit* previous, Parameters borrowed)
    : Wrapper(std::move(inner)), chunk_(chunk), previous_(previous), borrowed_(std::move(borrowed)) {
  if (previous != nullptr) previous->next_ = this;
}

void Unit::attach(Listener& listener) {
  listener_ = &listener;
  own_ = parameters();
}

// The listener's calls go on the tape whether or not a gradient will reach this unit. Weight gradients run in
// the order in which they are handed over, so `gradients_added` follows all of the unit's weight gradients.
Variable Unit::forward(Pass& pass, const Variable& input) {
  if (listener_ == nullptr) return inner_(pass, input);
  Tape& tape = pass.tape();
  if (pass.recording()) {
    tape.record(own_, [this, &tape] {
      listener_->end(*this);
      tape.hand_over(own_, [this] { listener_->gradients_added(*this); });
    });
  }
  listener_->begin(*this, Direction::Forward);
  Variable output = inner_(pass, input);
  listener_->end(*this);
  if (pass.recording()) tape.record({}, [this] { listener_->begin(*this, Direction::Backward); });
  return output;
}

}  // namespace braid

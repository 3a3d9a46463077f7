// The packed panels of constant matrices, kept from one product to the next while memory is plentiful.
#pragma once

#include "megatron_core/backend/cpu/packing.h"

namespace braid::cpu {

class KeptPanels {
 public:
  struct Place {
    float* first = nullptr;  // null if the panels are not kept
    bool is_filled = false;  // if not, the caller must pack the panels now
  };

  // Finds or makes room for the `floats` words that these columns of `op.b` pack into, over one block of
  // depth.
  Place place_for(const kernel::Gemm& op, Range columns, const DepthBlock& depth, int64_t floats);
  // Frees all panels, and keeps no more.
  void give_up();

 private:
  std::vector<std::weak_ptr<KeptForms>> owners_;
  bool has_given_up_ = false;
};

}  // namespace braid::cpu

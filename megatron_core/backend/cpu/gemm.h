// Matrix products through oneDNN.
#pragma once

#include <memory>

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

// Whether this processor multiplies bf16 faster than fp32. Elsewhere bf16 operands are widened, tile by tile.
bool has_bf16_gemm();

class Gemm {
 public:
  explicit Gemm(Team& team);
  ~Gemm();

  void run(const op::Gemm& op);

 private:
  class Library;

  void run_widened(const op::Gemm& op);
  Tensor widen(const Tensor& tile, Scratch& scratch);

  Team& team_;
  bool native_bf16_;
  std::unique_ptr<Library> library_;
  Scratch a_, b_, out_, bias_;
};

}  // namespace braid::cpu

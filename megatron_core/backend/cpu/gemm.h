// Matrix products through oneDNN, or through braid's own kernel.
#pragma once

#include <memory>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

// Whether this processor multiplies bf16 faster than fp32. If not, bf16 operands are widened to fp32.
bool has_bf16_gemm();

class Gemm {
 public:
  Gemm(Team& team, GemmChoice choice);
  ~Gemm();

  void run(const kernel::Gemm& op);
  void run(const kernel::LeafGemm& op);

 private:
  class Library;

  bool suits_library(const kernel::Gemm& op) const;

  Team& team_;
  GemmChoice choice_;
  bool native_bf16_ = has_bf16_gemm();
  bool own_is_faster_ = std::string_view(team_.kernels().instruction_set) == "AVX2";
  std::unique_ptr<Library> library_;
};

}  // namespace braid::cpu

// Matrix products through braid's own kernel, or through oneDNN.
#pragma once

#include <memory>

#include "megatron_core/backend/cpu/kept_panels.h"

namespace braid::cpu {

// Whether oneDNN multiplies bf16 with AMX on this processor, which braid's own kernel does not.
bool has_amx();

class Gemm {
 public:
  // oneDNN gets the products that it can do, if their operands have one of `library_types`.
  Gemm(Team& team, std::vector<DType> library_types);
  ~Gemm();

  void run(const kernel::Gemm& op);
  void run(const kernel::LeafGemm& op);
  bool uses_library() const { return !library_types_.empty(); }
  KeptPanels& kept_panels() { return kept_panels_; }

 private:
  class Library;

  bool suits_library(const kernel::Gemm& op) const;

  Team& team_;
  KeptPanels kept_panels_;
  std::vector<DType> library_types_;
  std::unique_ptr<Library> library_;
};

}  // namespace braid::cpu

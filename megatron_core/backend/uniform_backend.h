// For a backend that treats all operations alike, or picks among them by overloading.
#pragma once

#include "megatron_core/backend/backend.h"

namespace braid {

// Passes every operation to `Derived::submit`.
template <class Derived>
class UniformBackend : public Backend {
 public:
  void run(const kernel::Fill& op) final { self().submit(op); }
  void run(const kernel::Copy& op) final { self().submit(op); }
  void run(const kernel::Add& op) final { self().submit(op); }
  void run(const kernel::Multiply& op) final { self().submit(op); }
  void run(const kernel::InverseRoot& op) final { self().submit(op); }
  void run(const kernel::Gemm& op) final { self().submit(op); }
  void run(const kernel::SumRows& op) final { self().submit(op); }
  void run(const kernel::RowSquares& op) final { self().submit(op); }
  void run(const kernel::GatherRows& op) final { self().submit(op); }
  void run(const kernel::ScatterRows& op) final { self().submit(op); }
  void run(const kernel::Norm& op) final { self().submit(op); }
  void run(const kernel::NormBackward& op) final { self().submit(op); }
  void run(const kernel::Activation& op) final { self().submit(op); }
  void run(const kernel::ActivationBackward& op) final { self().submit(op); }
  void run(const kernel::Rotate& op) final { self().submit(op); }
  void run(const kernel::Dropout& op) final { self().submit(op); }
  void run(const kernel::Attention& op) final { self().submit(op); }
  void run(const kernel::AttentionBackward& op) final { self().submit(op); }
  void run(const kernel::LogitStatistics& op) final { self().submit(op); }
  void run(const kernel::CrossEntropy& op) final { self().submit(op); }
  void run(const kernel::SumOfSquares& op) final { self().submit(op); }
  void run(const kernel::AdamW& op) final { self().submit(op); }
  void run(const kernel::Sgd& op) final { self().submit(op); }

 private:
  friend Derived;
  UniformBackend() = default;

  Derived& self() { return static_cast<Derived&>(*this); }
};

}  // namespace braid

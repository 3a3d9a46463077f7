// For a backend that treats all operations alike, or picks among them by overloading.
#pragma once

#include "megatron_core/backend/backend.h"

namespace braid {

// Passes every operation to `Derived::submit`.
template <class Derived>
class UniformBackend : public Backend {
 public:
  void run(const op::Fill& op) final { self().submit(op); }
  void run(const op::Copy& op) final { self().submit(op); }
  void run(const op::Add& op) final { self().submit(op); }
  void run(const op::Multiply& op) final { self().submit(op); }
  void run(const op::InverseRoot& op) final { self().submit(op); }
  void run(const op::Gemm& op) final { self().submit(op); }
  void run(const op::SumRows& op) final { self().submit(op); }
  void run(const op::RowSquares& op) final { self().submit(op); }
  void run(const op::GatherRows& op) final { self().submit(op); }
  void run(const op::ScatterRows& op) final { self().submit(op); }
  void run(const op::Norm& op) final { self().submit(op); }
  void run(const op::NormBackward& op) final { self().submit(op); }
  void run(const op::Activation& op) final { self().submit(op); }
  void run(const op::ActivationBackward& op) final { self().submit(op); }
  void run(const op::Rotate& op) final { self().submit(op); }
  void run(const op::Dropout& op) final { self().submit(op); }
  void run(const op::Attention& op) final { self().submit(op); }
  void run(const op::AttentionBackward& op) final { self().submit(op); }
  void run(const op::LogitStatistics& op) final { self().submit(op); }
  void run(const op::CrossEntropy& op) final { self().submit(op); }
  void run(const op::SumOfSquares& op) final { self().submit(op); }
  void run(const op::AdamW& op) final { self().submit(op); }
  void run(const op::Sgd& op) final { self().submit(op); }

 private:
  friend Derived;
  UniformBackend() = default;

  Derived& self() { return static_cast<Derived&>(*this); }
};

}  // namespace braid

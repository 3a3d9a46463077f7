// What one rank can compute: a short list of coarse operations on tensors in the backend's own memory.
#pragma once

#include "megatron_core/backend/operations.h"
#include "megatron_core/tensor/pool.h"

namespace braid {

// Operations take effect in submission order, perhaps after the call returns. They take no tensor memory.
class Backend : public SystemMemory {
 public:
  // The host's only view of a (contiguous) tensor. `read` waits for all earlier work; `write` is ordered like
  // any operation, and is done with `host` when it returns.
  virtual void read(const Tensor& tensor, void* host) = 0;
  virtual void write(const void* host, const Tensor& tensor) = 0;
  // Waits for all earlier work.
  virtual void synchronize() = 0;

  virtual void run(const kernel::Fill&) = 0;
  virtual void run(const kernel::Copy&) = 0;
  virtual void run(const kernel::Add&) = 0;
  virtual void run(const kernel::Multiply&) = 0;
  virtual void run(const kernel::InverseRoot&) = 0;
  virtual void run(const kernel::Gemm&) = 0;
  virtual void run(const kernel::SumRows&) = 0;
  virtual void run(const kernel::RowSquares&) = 0;
  virtual void run(const kernel::GatherRows&) = 0;
  virtual void run(const kernel::ScatterRows&) = 0;
  virtual void run(const kernel::Norm&) = 0;
  virtual void run(const kernel::NormBackward&) = 0;
  virtual void run(const kernel::Activation&) = 0;
  virtual void run(const kernel::ActivationBackward&) = 0;
  virtual void run(const kernel::Rotate&) = 0;
  virtual void run(const kernel::Dropout&) = 0;
  virtual void run(const kernel::Attention&) = 0;
  virtual void run(const kernel::AttentionBackward&) = 0;
  virtual void run(const kernel::LogitStatistics&) = 0;
  virtual void run(const kernel::CrossEntropy&) = 0;
  virtual void run(const kernel::SumOfSquares&) = 0;
  virtual void run(const kernel::AdamW&) = 0;
  virtual void run(const kernel::Sgd&) = 0;
};

}  // namespace braid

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

  virtual void run(const op::Fill&) = 0;
  virtual void run(const op::Copy&) = 0;
  virtual void run(const op::Add&) = 0;
  virtual void run(const op::Multiply&) = 0;
  virtual void run(const op::InverseRoot&) = 0;
  virtual void run(const op::Gemm&) = 0;
  virtual void run(const op::SumRows&) = 0;
  virtual void run(const op::RowSquares&) = 0;
  virtual void run(const op::GatherRows&) = 0;
  virtual void run(const op::ScatterRows&) = 0;
  virtual void run(const op::Norm&) = 0;
  virtual void run(const op::NormBackward&) = 0;
  virtual void run(const op::Activation&) = 0;
  virtual void run(const op::ActivationBackward&) = 0;
  virtual void run(const op::Rotate&) = 0;
  virtual void run(const op::Dropout&) = 0;
  virtual void run(const op::Attention&) = 0;
  virtual void run(const op::AttentionBackward&) = 0;
  virtual void run(const op::LogitStatistics&) = 0;
  virtual void run(const op::CrossEntropy&) = 0;
  virtual void run(const op::SumOfSquares&) = 0;
  virtual void run(const op::AdamW&) = 0;
  virtual void run(const op::Sgd&) = 0;
};

}  // namespace braid

// What one rank can compute: a short list of coarse operations on tensors in the backend's own memory.
#pragma once

#include "megatron_core/backend/operations.h"
#include "megatron_core/tensor/pool.h"

namespace braid {

// Operations take effect in submission order, perhaps after the call returns. An operation takes no memory
// from the rank's pool.
class Backend : public SystemMemory {
 public:
  // `read` and `write` are the host's only access to a tensor, which must be contiguous. `read` waits for all
  // earlier work. `write` is ordered like any operation, and has finished with `host` when it returns.
  virtual void read(const Tensor& tensor, void* host) = 0;
  virtual void write(const void* host, const Tensor& tensor) = 0;
  // Waits for all earlier work.
  virtual void synchronize() = 0;

  template <class Op>
  void run(const Op& op) {
    submit(&op);
  }
  // The operation's argument struct is valid only during the call.
  virtual void submit(kernel::Operation operation) = 0;
};

}  // namespace braid

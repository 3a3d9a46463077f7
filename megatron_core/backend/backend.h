// What one rank can compute: a short list of coarse operations on tensors in the backend's own memory.
#pragma once

#include <functional>

#include "megatron_core/backend/operations.h"
#include "megatron_core/tensor/pool.h"

namespace braid {

// How to shape work so that it runs fast on a backend. The defaults suit the CPU.
struct BackendTraits {
  int64_t least_loss_rows = 1;       // each block of the loss reads the whole vocabulary table
  int64_t logit_stride_unit = 2;     // rows of logits are padded to a multiple of this many elements
  bool is_dry = false;               // tensors have no values, so the host need not compute any for them
  bool reads_stored_weights = true;  // see kernel::Gemm
};

inline constexpr BackendTraits kGpuTraits{
    .least_loss_rows = 2048, .logit_stride_unit = 64, .reads_stored_weights = false};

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
  // Submits the operation. A backend that runs it later returns a function that gives the operation's seconds
  // on the device. Call that function after `synchronize`.
  virtual std::function<double()> submit_timed(kernel::Operation operation) {
    submit(operation);
    return {};
  }

  // While set, a row's bits must not depend on the other rows of its operation. That costs a GPU some speed.
  virtual void keep_rows_apart(bool /*apart*/) {}

  virtual BackendTraits traits() const { return {}; }
  // The bytes that `reserve` could still give, which other ranks on the same device or host may want too.
  virtual int64_t free_bytes() const { return int64_t{1} << 40; }
  // How long all matrix products so far would take at the device's peak rate in 16 bits. Zero if that rate is
  // unknown.
  virtual double seconds_at_peak() const { return 0; }
};

}  // namespace braid

// The kinds of transfer between ranks, and one rank's side of one.
#pragma once

#include <string>

#include "megatron_core/tensor/tensor.h"

namespace braid {

// A new collective is a name here, a row in exchange.cpp, and a case in each transport that moves bytes:
// threads, MPI and NCCL. The compiler names those switches. The metered, staged, dry and strict communicators
// need no change.
enum class Exchange { AllReduce, ReduceScatter, AllGather, Message };

// A message has a peer, and only `in` at its sender or `out` at its receiver.
struct Call {
  Exchange exchange;
  Tensor in, out;
  int peer = -1;

  DType dtype() const { return (in ? in : out).dtype(); }
  // Of the larger tensor, where the other is one rank's share of it.
  int64_t elements() const { return in.size() > out.size() ? in.size() : out.size(); }
  bool is_in_place() const { return in.address() == out.address() && in.size() == out.size(); }
  // "all-reduce", "send" and so on.
  const char* name() const;
  // What this rank sends, in a group of that many ranks.
  int64_t bytes_sent(int ranks) const;
  // Throws if the tensors do not suit the exchange in a group of that many ranks.
  void check_shapes(int ranks) const;
};

// "an all-reduce of 3 fp32 values"
std::string describe_transfer(Exchange exchange, DType dtype, int64_t elements);

}  // namespace braid

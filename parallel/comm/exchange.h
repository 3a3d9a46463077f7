// The kinds of transfer between ranks, and one rank's side of a transfer.
#pragma once

#include <string>

#include "megatron_core/tensor/tensor.h"

namespace braid {

// A new collective is a name here, a row in exchange.cpp, and a case in each transport that moves bytes:
// threads, MPI and NCCL. The compiler names those switches. The metered, staged, dry and strict communicators
// need no change.
enum class Exchange { AllReduce, ReduceScatter, AllGather, Message };

// One rank's side of a transfer. A message has a peer, and only `in` at its sender or `out` at its receiver.
struct Call {
  Exchange exchange;
  Tensor in, out;
  int peer = -1;

  DType dtype() const { return (in ? in : out).dtype(); }
  // The size of the larger of `in` and `out`. Where they differ, the smaller is one rank's share, or absent.
  int64_t elements() const { return in.size() > out.size() ? in.size() : out.size(); }
  bool is_in_place() const { return in.address() == out.address() && in.size() == out.size(); }
  // The call's name: "all-reduce", "send" and so on.
  const char* name() const;
  // The bytes that this rank sends, in a group of `ranks` members.
  int64_t bytes_sent(int ranks) const;
  // Throws if the tensors do not suit the exchange in a group of `ranks` members.
  void check_shapes(int ranks) const;
};

// Describes a transfer for an error message: "an all-reduce of 3 fp32 values".
std::string describe_transfer(Exchange exchange, DType dtype, int64_t elements);

}  // namespace braid

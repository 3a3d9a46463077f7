// The kinds of transfer between ranks, and one rank's side of a transfer.
#pragma once

#include <string>
#include <vector>

#include "megatron_core/tensor/tensor.h"

namespace braid {

// A new collective is a name here, a row in exchange.cpp, and a case in each transport that moves bytes:
// threads, MPI and NCCL. The compiler names those switches. The metered, staged, dry and strict communicators
// need no change.
enum class Exchange { AllReduce, ReduceScatter, AllGather, AllToAll, Message };

// One rank's side of a transfer. A message has a peer, and only `in` at its sender or `out` at its receiver.
struct Call {
  Exchange exchange;
  Tensor in, out;
  int peer = -1;
  // In an all-to-all: how many elements of `in` go to each member, and how many of `out` come from each.
  std::vector<int64_t> sent, received;

  Tensor part_for(int member) const;
  Tensor part_from(int member) const;
  // The same call on other tensors of the same shapes.
  Call with(Tensor other_in, Tensor other_out) const {
    return {exchange, std::move(other_in), std::move(other_out), peer, sent, received};
  }

  DType dtype() const { return (in ? in : out).dtype(); }
  // The size of the larger of `in` and `out`. Where they differ, the smaller is one rank's share, or absent.
  int64_t elements() const { return in.size() > out.size() ? in.size() : out.size(); }
  bool is_in_place() const { return in.address() == out.address() && in.size() == out.size(); }
  // The call's name: "all-reduce", "send" and so on.
  const char* name() const;
  // The bytes that member `rank` sends, in a group of `ranks` members.
  int64_t bytes_sent(int rank, int ranks) const;
  // Throws if the tensors do not suit the exchange in a group of `ranks` members.
  void check_shapes(int rank, int ranks) const;
};

// Describes a transfer for an error message: "an all-reduce of 3 fp32 values".
std::string describe_transfer(Exchange exchange, DType dtype, int64_t elements);

}  // namespace braid

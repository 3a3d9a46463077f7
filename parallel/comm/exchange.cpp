#include "parallel/comm/exchange.h"

#include <array>
#include <numeric>

#include "megatron_core/support/error.h"

namespace braid {
namespace {

struct ExchangeTraits {
  const char* article;
  const char* name;
  bool in_is_share = false;  // `in` is one rank's equal share of `out`
  bool out_is_share = false;
  int rounds = 1;  // in each round, a rank sends the whole tensor except for its own share
};

// One row for each value of Exchange, in the enum's order.
constexpr auto kExchanges = std::to_array<ExchangeTraits>({{"an", "all-reduce", false, false, 2},
                                                           {"a", "reduce-scatter", false, true},
                                                           {"an", "all-gather", true, false},
                                                           {"an", "all-to-all"},
                                                           {"a", "message"}});

const ExchangeTraits& traits_of(Exchange exchange) { return kExchanges.at(static_cast<size_t>(exchange)); }

Tensor part_of(const Tensor& tensor, const std::vector<int64_t>& sizes, int member) {
  const int64_t first = std::reduce(sizes.begin(), sizes.begin() + member);
  return tensor.flat().slice_rows({first, first + sizes[member]});
}

}  // namespace

Tensor Call::part_for(int member) const { return part_of(in, sent, member); }

Tensor Call::part_from(int member) const { return part_of(out, received, member); }

const char* Call::name() const {
  if (exchange == Exchange::Message) return in ? "send" : "receive";
  return traits_of(exchange).name;
}

int64_t Call::bytes_sent(int rank, int ranks) const {
  if (exchange == Exchange::AllToAll) return in.bytes() - part_for(rank).bytes();
  if (exchange == Exchange::Message) return in.bytes();
  return traits_of(exchange).rounds * (elements() * size_of(dtype()) / ranks * (ranks - 1));
}

void Call::check_shapes(int rank, int ranks) const {
  require(in.contiguous() && out.contiguous(), "only contiguous tensors can be transferred");
  if (exchange == Exchange::AllToAll) {
    const auto fills = [&](const std::vector<int64_t>& sizes, const Tensor& tensor) {
      return std::ssize(sizes) == ranks && std::reduce(sizes.begin(), sizes.end()) == tensor.size();
    };
    require(
        fills(sent, in) && fills(received, out) && in.dtype() == out.dtype() && sent[rank] == received[rank],
        "the parts of an all-to-all do not make up {} and {}", in.describe(), out.describe());
  }
  const ExchangeTraits& traits = traits_of(exchange);
  if (!traits.in_is_share && !traits.out_is_share) return;
  const Tensor& part = traits.in_is_share ? in : out;
  const Tensor& whole = traits.in_is_share ? out : in;
  if (whole.dtype() != part.dtype() || whole.size() != part.size() * ranks)
    defect("{} is not one of {} equal parts of {}", part.describe(), ranks, whole.describe());
}

std::string describe_transfer(Exchange exchange, DType dtype, int64_t elements) {
  const ExchangeTraits& traits = traits_of(exchange);
  return fmt::format("{} {} of {} {} values", traits.article, traits.name, elements, name_of(dtype));
}

}  // namespace braid

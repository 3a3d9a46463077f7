#include "megatron_core/autograd/context.h"

#include <numeric>

#include "megatron_core/support/error.h"

namespace braid::context {
namespace {

// The trade between this rank's rows of all columns, and all rows of its own columns.
class Trade {
 public:
  Trade(Pass& pass, std::vector<int64_t> widths)
      : pass_(pass), share_(share_of(pass)), widths_(std::move(widths)), tokens_(pass.host_batch().tokens) {
    const std::vector<int64_t>& cuts = pass.host_batch().cuts;
    require(std::ssize(cuts) == share_.count + 1, "a micro-batch was not cut for {} context ranks",
            share_.count);
    for (int64_t member = 0; member < share_.count; ++member) {
      of_own_rows_.push_back(tokens_ * width_of(member));
      of_own_columns_.push_back((cuts[member + 1] - cuts[member]) * width_of(share_.index));
    }
  }

  Tensor to_all_rows(const Tensor& own_rows) const {
    Device& device = pass_.device();
    const Tensor packed = device.empty(own_rows.dtype(), tokens_ * own_rows.columns());
    for_blocks(own_rows, packed, [&](const Tensor& in_rows, const Tensor& in_packed) {
      device.run(kernel::Copy{.in = in_rows, .out = in_packed});
    });
    Tensor out = device.empty(own_rows.dtype(), whole_batch(pass_).rows(), width_of(share_.index));
    pass_.options().context->all_to_all(packed, of_own_rows_, out, of_own_columns_);
    return out;
  }

  Tensor to_own_rows(const Tensor& all_rows) const {
    Device& device = pass_.device();
    Tensor out = device.empty(all_rows.dtype(), pass_.host_batch().rows(),
                              std::reduce(widths_.begin(), widths_.end()));
    const Tensor packed = device.empty(out.dtype(), tokens_ * out.columns());
    pass_.options().context->all_to_all(device.contiguous(all_rows), of_own_columns_, packed, of_own_rows_);
    for_blocks(out, packed, [&](const Tensor& in_rows, const Tensor& in_packed) {
      device.run(kernel::Copy{.in = in_packed, .out = in_rows});
    });
    if (tokens_ < out.rows()) device.run(kernel::Fill{.out = out.slice_rows({tokens_, out.rows()})});
    return out;
  }

 private:
  int64_t width_of(int64_t member) const {
    int64_t sum = 0;
    for (const int64_t width : widths_) sum += even_part(width, share_.count, member).size();
    return sum;
  }

  // `packed` has a matrix for each member, with that member's columns. Calls `visit` with each block of
  // `own_rows` and its place in `packed`.
  template <class Visit>
  void for_blocks(const Tensor& own_rows, const Tensor& packed, Visit visit) const {
    Range elements;
    for (int64_t member = 0; member < share_.count && tokens_ > 0; ++member) {
      elements = {elements.end, elements.end + of_own_rows_[member]};
      const Tensor matrix = packed.slice_rows(elements).reshape(tokens_, width_of(member));
      int64_t first_in_rows = 0, first_in_matrix = 0;
      for (const int64_t width : widths_) {
        const Range columns = even_part(width, share_.count, member);
        visit(own_rows.slice_rows({0, tokens_}).slice_columns(columns.shifted(first_in_rows)),
              matrix.slice_columns(Range{0, columns.size()}.shifted(first_in_matrix)));
        first_in_rows += width;
        first_in_matrix += columns.size();
      }
    }
  }

  Pass& pass_;
  Share share_;
  std::vector<int64_t> widths_;
  int64_t tokens_;
  ContextRanks::Sizes of_own_rows_, of_own_columns_;  // the elements that are traded with each member
};

}  // namespace

Share share_of(const Pass& pass) {
  return pass.options().context != nullptr ? pass.options().context->share : Share();
}

const MicroBatch& whole_batch(const Pass& pass) {
  return pass.host_batch().whole ? *pass.host_batch().whole : pass.host_batch();
}

Range own_part(const Pass& pass, int64_t count) {
  return even_part(count, share_of(pass).count, share_of(pass).index);
}

Variable to_all_rows(Pass& pass, const Variable& input, std::vector<int64_t> widths) {
  if (pass.options().context == nullptr) return input;
  const Trade trade(pass, widths.empty() ? std::vector{input.value.columns()} : std::move(widths));
  return pass.result(trade.to_all_rows(input.value), {input.gradient}, {},
                     [&pass, trade, in_gradient = input.gradient](const Tensor& gradient) {
                       in_gradient.add(pass.device(), trade.to_own_rows(gradient));
                     });
}

Variable to_own_rows(Pass& pass, const Variable& input, int64_t width, bool is_kept) {
  if (pass.options().context == nullptr) return input;
  const Trade trade(pass, {width});
  Variable output = pass.result(trade.to_own_rows(input.value), {input.gradient}, {},
                                [&pass, trade, in_gradient = input.gradient](const Tensor& gradient) {
                                  in_gradient.add(pass.device(), trade.to_all_rows(gradient));
                                });
  if (is_kept && input.gradient)
    output.rebuild = [trade, all_rows = input.value] { return trade.to_own_rows(all_rows); };
  return output;
}

}  // namespace braid::context

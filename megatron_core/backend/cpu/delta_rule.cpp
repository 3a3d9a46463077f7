// The gated delta rule. A thread takes one head of one segment, whose chunk and state stay in L2.
#include "megatron_core/backend/cpu/kernels.h"
#include "megatron_core/backend/cpu/packing.h"
#include "megatron_core/backend/delta_chunks.h"

namespace braid::cpu {
namespace {

// The Machine of delta_chunks.h.
class ThreadMachine {
 public:
  using Matrix = delta::Matrix;

  explicit ThreadMachine(const Worker& worker) : worker_(worker), kernels_(worker.kernels) {}

  void load(const Tensor& from, int64_t row, int64_t column, Matrix to) const {
    for (int i = 0; i < to.rows; ++i)
      kernels_.widen(from.dtype(), from.address(row + i, column), &to(i, 0), to.columns);
  }
  void store(Matrix from, const Tensor& to, int64_t row, int64_t column) const {
    for (int i = 0; i < from.rows; ++i)
      kernels_.narrow(&from(i, 0), to.dtype(), to.address(row + i, column), from.columns);
  }
  static void clear(Matrix matrix) { std::fill_n(matrix.at, matrix.rows * matrix.stride, 0.F); }

  // A `b` that is not transposed is read in place.
  void product(Matrix a, Matrix b, delta::Transposes transposes, Matrix out, float factor,
               bool accumulates) const {
    const bool turns_a = transposes == delta::kFirst;
    const Strided sums{out.at, out.stride};
    PanelProduct product{.a = {a.at, turns_a ? 1 : a.stride},
                         .a_step = turns_a ? a.stride : 1,
                         .b = {b.at, kernels_.panel_width},
                         .b_step = b.stride,
                         .out = sums,
                         .m = out.rows,
                         .n = out.columns,
                         .k = turns_a ? a.rows : a.columns,
                         .scale = factor,
                         .addend = accumulates ? sums : Strided()};
    if (transposes == delta::kSecond) {
      const int64_t width = kernels_.panel_width;
      product.b = {worker_.scratch(2, round_up(product.n, width) * product.k), product.k * width};
      product.b_step = 0;
      pack_panels(worker_, {{b.at, b.stride}, false}, product.n,
                  {Terms::Floats, {{0, product.k}}, {product.k}}, product.b);
    }
    kernels_.multiply_panels(product);
  }

  void scale_rows(Matrix in, const float* factors, int step, Matrix out) const {
    for (int i = 0; i < in.rows; ++i, factors += step)
      kernels_.scale(&in(i, 0), *factors, &out(i, 0), in.columns);
  }
  void row_dots(Matrix a, Matrix b, float* dots) const {
    for (int i = 0; i < a.rows; ++i) dots[i] = kernels_.dot(&a(i, 0), &b(i, 0), a.columns);
  }
  template <class Body>
  static void each(int count, Body body) {
    for (int i = 0; i < count; ++i) body(i);
  }
  template <class Body>
  static void each_pair(int count, Body body) {
    for (int i = 0; i < count; ++i) {
      for (int j = 0; j < count; ++j) body(i, j);
    }
  }

  // Substitution, a tile of rows at a time: one product with the rows that are solved, and then row by row.
  void solve(Matrix a, bool is_transposed, Matrix x) const {
    constexpr int kTile = PanelProduct::kTileRows;
    for (int done = 0; done < x.rows; done += kTile) {
      const int count = std::min(kTile, x.rows - done);
      const int first = is_transposed ? x.rows - done - count : done;
      const int solved = is_transposed ? first + count : 0;
      if (done > 0) {
        product(is_transposed ? Matrix{&a(solved, first), done, count, a.stride}
                              : Matrix{&a(first, 0), count, done, a.stride},
                {&x(solved, 0), done, x.columns, x.stride}, is_transposed ? delta::kFirst : delta::kNeither,
                {&x(first, 0), count, x.columns, x.stride}, -1, true);
      }
      const auto row_at = [&](int step) { return first + (is_transposed ? count - 1 - step : step); };
      for (int step = 1; step < count; ++step) {
        for (int earlier = 0; earlier < step; ++earlier) {
          const int i = row_at(step), j = row_at(earlier);
          kernels_.add_scaled(&x(i, 0), &x(j, 0), -(is_transposed ? a(j, i) : a(i, j)), &x(i, 0), x.columns);
        }
      }
    }
  }

 private:
  const Worker& worker_;
  const VectorKernels& kernels_;
};

void run_heads(Team& team, const kernel::DeltaRuleBackward& op) {
  const kernel::DeltaRule& forward = op.forward;
  const delta::Operands<Tensor> operands(op);
  const delta::Room room(forward);
  const std::vector<int32_t>& offsets = forward.segment_offsets;
  const int64_t heads = forward.heads(), segments = std::ssize(offsets) - 1;
  const Loop loop{.count = segments * heads,
                  .cost = forward.key.rows() / segments * room.key_size * room.value_size};
  team.share(loop, [&](const Worker& worker, int64_t item) {
    const Range segment{offsets[item / heads], offsets[item / heads + 1]};
    const ThreadMachine machine(worker);
    const bool is_backward = static_cast<bool>(op.out_gradient);
    delta::Head head(machine, operands, room, worker.scratch(1, room.floats(segment.size(), is_backward)),
                     item % heads);
    if (is_backward) return head.backward(segment);
    head.forward(segment, forward.states.empty() ? Tensor() : forward.states[item / heads]);
  });
}

}  // namespace

void run(Team& team, const kernel::DeltaRule& op) { run_heads(team, {.forward = op}); }
void run(Team& team, const kernel::DeltaRuleBackward& op) { run_heads(team, op); }

}  // namespace braid::cpu

// The gated delta rule's plain kernel. A block takes one head of one segment, and keeps its matrices in
// scratch memory.
#include "megatron_core/backend/cuda/device_code.h"
// This header takes BRAID_DEVICE from the one above.
#include "megatron_core/backend/delta_chunks.h"

namespace braid::cuda {

// The Machine of delta_chunks.h.
struct BlockMachine {
  using Matrix = delta::Matrix;

  template <class Body>
  BRAID_DEVICE static void each(int count, Body body) {
    __syncthreads();  // some threads may still be reading what `body` overwrites
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < count; i += kBlock) body(i);
    __syncthreads();
  }
  template <class Body>
  BRAID_DEVICE static void each_element(int rows, int columns, Body body) {
    each(rows * columns, [&](int i) { body(i / columns, i % columns); });
  }
  template <class Body>
  BRAID_DEVICE static void each_pair(int count, Body body) {
    each_element(count, count, body);
  }
  template <class Body>
  BRAID_DEVICE static void each_place(Matrix matrix, Body body) {
    each_element(matrix.rows, (matrix.columns + kPack - 1) / kPack, [&](int row, int pack) {
      body(place_in(row, int64_t{pack} * kPack, matrix.columns), &matrix(row, pack * kPack));
    });
  }

  BRAID_DEVICE static void load(const View& from, int64_t row, int64_t column, Matrix to) {
    each_place(to, [&](Place place, float* values) {
      const Pack pack = from.load(place.in_row(row + place.row).shifted(column));
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if (i < place.count) values[i] = pack.at[i];
      }
    });
  }
  // The backward pass stores six matrices, and one copy of this code serves them all.
  [[gnu::noinline]] __device__ static void store(Matrix from, View to, int64_t row, int64_t column) {
    each_place(from, [&](Place place, const float* values) {
      Pack pack;
#pragma unroll
      for (int i = 0; i < kPack; ++i) pack.at[i] = i < place.count ? values[i] : 0;
      to.store(place.in_row(row + place.row).shifted(column), pack);
    });
  }
  BRAID_DEVICE static void clear(Matrix matrix) {
    each_element(matrix.rows, matrix.columns, [&](int i, int j) { matrix(i, j) = 0; });
  }

  // A thread takes four rows of one column, so that it loads each value of `b` once for four sums.
  BRAID_DEVICE static void product(Matrix a, Matrix b, delta::Transposes transposes, Matrix out, float factor,
                                   bool accumulates) {
    constexpr int kTile = 4;
    const bool turns_a = transposes == delta::kFirst, turns_b = transposes == delta::kSecond;
    each_element((out.rows + kTile - 1) / kTile, out.columns, [&](int tile, int column) {
      float sums[kTile]{};
#pragma unroll 1
      for (int k = 0; k < (turns_a ? a.rows : a.columns); ++k) {
        const float term = turns_b ? b(column, k) : b(k, column);
#pragma unroll
        for (int i = 0; i < kTile; ++i) {
          const int row = tile * kTile + i < out.rows ? tile * kTile + i : 0;
          sums[i] += (turns_a ? a(k, row) : a(row, k)) * term;
        }
      }
#pragma unroll
      for (int i = 0; i < kTile; ++i) {
        if (const int row = tile * kTile + i; row < out.rows)
          out(row, column) = factor * sums[i] + (accumulates ? out(row, column) : 0);
      }
    });
  }

  BRAID_DEVICE static void scale_rows(Matrix in, const float* factors, int step, Matrix out) {
    each_element(in.rows, in.columns,
                 [&](int i, int j) { out(i, j) = factors[int64_t{i} * step] * in(i, j); });
  }
  BRAID_DEVICE static void row_dots(Matrix a, Matrix b, float* dots) {
    each(a.rows, [&](int i) {
      float sum = 0;
#pragma unroll 1
      for (int j = 0; j < a.columns; ++j) sum += a(i, j) * b(i, j);
      dots[i] = sum;
    });
  }
  // Each thread substitutes in a column of its own.
  BRAID_DEVICE static void solve(Matrix a, bool is_transposed, Matrix x) {
    each(x.columns, [&](int column) {
      for (int step = 1; step < x.rows; ++step) {
        const int i = is_transposed ? x.rows - 1 - step : step;
        float sum = 0;
#pragma unroll 1
        for (int j = is_transposed ? i + 1 : 0; j < (is_transposed ? x.rows : i); ++j)
          sum += (is_transposed ? a(j, i) : a(i, j)) * x(j, column);
        x(i, column) -= sum;
      }
    });
  }
};

// The segments of one launch. Their offsets are arguments of the kernel, so that nothing has to be copied.
struct DeltaSegments {
  static constexpr int kMost = 64;

  int32_t offsets[kMost + 1];
  int64_t starts[kMost];  // where each segment's scratch memory begins, in floats
};

template <bool IsBackward>
struct DeltaKernel {
  delta::Operands<View> operands;
  delta::Room room;
  DeltaSegments segments;
  float* memory;
  int64_t heads;
  View state{Tensor()};  // a launch with a state has one segment

  BRAID_DEVICE void operator()(int64_t item) const {
    const int64_t index = item / heads, head = item % heads;
    const Range segment{segments.offsets[index], segments.offsets[index + 1]};
    const BlockMachine machine;
    delta::Head<BlockMachine, View> work(
        machine, operands, room,
        memory + segments.starts[index] + head * room.floats(segment.end - segment.begin, IsBackward), head);
    if constexpr (IsBackward) {
      work.backward(segment);
    } else {
      work.forward(segment, state);
    }
  }
};

template <bool IsBackward>
inline constexpr int kLeastBlocks<TeamKernel<DeltaKernel<IsBackward>>> = 2;

template <bool IsBackward>
void run_delta_rule(Queue& queue, const kernel::DeltaRuleBackward& op) {
  const std::vector<int32_t>& offsets = op.forward.segment_offsets;
  DeltaKernel<IsBackward> body{
      delta::Operands<View>(op), delta::Room(op.forward), {}, nullptr, op.forward.heads()};
  const std::vector<Tensor>& states = op.forward.states;
  const int64_t most = states.empty() ? DeltaSegments::kMost : 1;
  for (int64_t first = 0; first + 1 < std::ssize(offsets); first += most) {
    const int64_t count = block_at(first, most, std::ssize(offsets) - 1).size();
    if (!states.empty()) body.state = View(states[first]);
    std::copy_n(&offsets[first], count + 1, body.segments.offsets);
    int64_t floats = 0;
    for (int64_t i = 0; i < count; ++i) {
      body.segments.starts[i] = floats;
      floats += body.heads * body.room.floats(offsets[first + i + 1] - offsets[first + i], IsBackward);
    }
    body.memory = queue.scratch(Queue::Scratch::Strips, DType::Float32, floats).template row<float>(0);
    for_blocks(queue, count * body.heads, body);
  }
}

void run(Queue& queue, const kernel::DeltaRule& op) { run_delta_rule<false>(queue, {.forward = op}); }
void run(Queue& queue, const kernel::DeltaRuleBackward& op) { run_delta_rule<true>(queue, op); }

}  // namespace braid::cuda

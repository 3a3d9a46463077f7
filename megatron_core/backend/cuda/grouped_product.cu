// braid's own grouped product. A block takes one tile of one group's result, and walks along the depth with
// both operands in shared memory. A thread has a pack of columns in a few rows.
#include "megatron_core/backend/cuda/adders.h"
#include "megatron_core/backend/cuda/grouped_kernels.h"

namespace braid::cuda {

constexpr int kGroupedColumns = 128, kGroupedDepth = 16;

// A matrix inside a tensor. Its "lines" are the rows or the columns of the result that it takes part in.
struct GroupedOperand {
  View view;
  int64_t for_row, for_group;  // elements to a group's matrix, for each earlier row and each earlier group
  int64_t stride;
  bool is_along_depth;  // neighbouring elements are in one line

  BRAID_DEVICE int64_t start(int64_t group, int64_t first_row) const {
    return first_row * for_row + group * for_group;
  }

  // Copies a tile to `tile`, with zeros where the matrix has no more `lines` or `depth`.
  template <int Lines>
  BRAID_DEVICE void load(int64_t first, int64_t lines, int64_t depth,
                         float (&tile)[kGroupedDepth][Lines]) const {
    const int in_row = (is_along_depth ? kGroupedDepth : Lines) / kPack;
    const int64_t rows = is_along_depth ? lines : depth, columns = is_along_depth ? depth : lines;
    for (int pack = static_cast<int>(threadIdx.x); pack < Lines * kGroupedDepth / kPack; pack += kBlock) {
      const int row = pack / in_row, column = pack % in_row * kPack;
      const Place place = place_in(0, column, columns).shifted(first + row * stride);
      const Pack values = row < rows && place.count > 0 ? view.load(place) : Pack{};
#pragma unroll
      for (int i = 0; i < kPack; ++i)
        (is_along_depth ? tile[column + i][row] : tile[row][column + i]) = values.at[i];
    }
  }
  // The element at this line and depth, from a matrix's start.
  BRAID_DEVICE int64_t place_of(int64_t line, int64_t depth) const {
    return is_along_depth ? line * stride + depth : depth * stride + line;
  }
};

template <bool IsExact>
class GroupedKernel {
 public:
  GroupedKernel(const kernel::GroupedGemm& op, const Tensor& leaf_marks)
      : sums_rows_(op.product.transpose_a),
        accumulates_(op.product.accumulate),
        scale_(op.product.scale),
        groups_(op.groups()),
        of_a_(op.product.a.columns()),
        n_(sums_rows_ ? op.product.b.columns() : op.product.out.columns()),
        column_tiles_(ceil_div(n_, kGroupedColumns)),
        row_tiles_(ceil_div(of_a_, kRows)),
        leaf_places_(op.leaf_places),
        a_(of_rows(op.product.a, !sums_rows_)),
        b_(sums_rows_ ? of_rows(op.product.b, false)
                      : of_stack(op.product.b, op.columns_of_b(), op.product.transpose_b)),
        out_(sums_rows_ ? of_stack(op.product.out, n_, false) : of_rows(op.product.out, false)),
        bias_(op.product.bias),
        offsets_(op.offsets),
        marks_(sums_rows_ ? op.coordinates : leaf_marks),
        adder_{op.grid.rounder()} {}

  // The host does not know the groups' rows, so each group may waste one tile of rows.
  int64_t blocks(int64_t rows) const {
    return column_tiles_ * (sums_rows_ ? groups_ * row_tiles_ : rows / kRows + groups_);
  }

  BRAID_DEVICE void operator()(int64_t block) const {
    __shared__ float a[kGroupedDepth][kRows], b[kGroupedDepth][kGroupedColumns];
    __shared__ bool ends_leaf[kGroupedDepth];
    const Tile tile = tile_of(block);
    if (tile.rows <= 0 || tile.depth == 0) return;
    const int thread = static_cast<int>(threadIdx.x);
    const int row = thread / kThreadsInRow * kRowsEach, column = thread % kThreadsInRow * kPack;
    const bool has_work = row < tile.rows && column < tile.columns;
    Totals totals{};
    for (int64_t first = 0; first < tile.depth; first += kGroupedDepth) {
      const int64_t left = tile.depth - first;
      a_.load(a_.start(tile.group, tile.first_row) + a_.place_of(tile.row, first), tile.rows, left, a);
      b_.load(b_.start(tile.group, tile.first_row) + b_.place_of(tile.column, first), tile.columns, left, b);
      if (IsExact && thread < kGroupedDepth)
        ends_leaf[thread] = thread < left && is_last_of_leaf(tile, first + thread);
      __syncthreads();
      for (int k = 0; has_work && k < kGroupedDepth; ++k)
        add_term(totals, &a[k][row], &b[k][column], IsExact && ends_leaf[k]);
      __syncthreads();
    }
    if (has_work) store(tile, totals, row, column);
  }

 private:
  static constexpr int kThreadsInRow = kGroupedColumns / kPack;
  static constexpr int kRowsEach = IsExact ? 2 : 4;  // exact sums take three times the registers
  static constexpr int kRows = kBlock / kThreadsInRow * kRowsEach;

  struct Tile {
    int64_t group, first_row;  // and the group's first row of `a`
    int64_t row, column;       // the tile's first, in the group's result
    int64_t rows, columns;     // of that result, from there on
    int64_t depth;
  };

  struct Totals {
    Pack open[kRowsEach];  // on a grid, the leaf so far
    Sums exact[kRowsEach];
  };

  static GroupedOperand of_rows(const Tensor& tensor, bool is_along_depth) {
    return {View(tensor), tensor.stride(), 0, tensor.stride(), is_along_depth};
  }
  static GroupedOperand of_stack(const Tensor& tensor, int64_t columns, bool is_along_depth) {
    return {View(tensor), 0, tensor.stride(), columns, is_along_depth};
  }

  BRAID_DEVICE int64_t offset(int64_t group) const { return offsets_.at<int32_t>(group); }
  // Where the groups divide the result's rows, the number of a group's first tile of rows.
  BRAID_DEVICE int64_t first_tile(int64_t group) const { return (offset(group) - offset(0)) / kRows + group; }

  BRAID_DEVICE Tile tile_of(int64_t block) const {
    const int64_t number = block / column_tiles_, column = block % column_tiles_ * kGroupedColumns;
    if (sums_rows_) {
      const int64_t group = number / row_tiles_, row = number % row_tiles_ * kRows;
      return {group, offset(group), row, column, of_a_ - row, n_ - column, offset(group + 1) - offset(group)};
    }
    int64_t group = 0;
    for (int64_t end = groups_; end - group > 1;) {
      const int64_t middle = (group + end) / 2;
      (first_tile(middle) <= number ? group : end) = middle;
    }
    const int64_t row = (number - first_tile(group)) * kRows;
    return {group, offset(group), row, column, offset(group + 1) - offset(group) - row, n_ - column, of_a_};
  }

  BRAID_DEVICE bool is_last_of_leaf(const Tile& tile, int64_t term) const {
    if (!sums_rows_) return marks_.at<int32_t>(term) != 0;
    const int64_t row = tile.first_row + term;
    return term + 1 == tile.depth ||
           !kernel::continues_leaf(&marks_.at<int32_t>(row), &marks_.at<int32_t>(row + 1), leaf_places_);
  }

  BRAID_DEVICE void add_term(Totals& totals, const float* a, const float* b, bool ends_leaf) const {
#pragma unroll
    for (int row = 0; row < kRowsEach; ++row) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) totals.open[row].at[i] += a[row] * b[i];
      if (!ends_leaf) continue;
      totals.exact[row] = adder_.add(totals.exact[row], scaled(totals.open[row]));
      totals.open[row] = {};
    }
  }

  BRAID_DEVICE Pack scaled(const Pack& sums) const {
    return each([&](float sum) { return scale_ * sum; }, sums);
  }

  BRAID_DEVICE void store(const Tile& tile, const Totals& totals, int first_row, int column) const {
    const Place in_group = place_in(tile.group, tile.column + column, n_);
#pragma unroll
    for (int row = 0; row < kRowsEach; ++row) {
      if (first_row + row >= tile.rows) continue;
      const Place place = in_group.in_row(0).shifted(out_.start(tile.group, tile.first_row) +
                                                     (tile.row + first_row + row) * out_.stride);
      if constexpr (IsExact) {
        const Sums& sums = totals.exact[row];
        out_.view.store_sums(place, accumulates_ ? GridAdder::add(out_.view.load_sums(place), sums) : sums);
      } else {
        Pack values = scaled(totals.open[row]);
        if (bias_) values = each(Plus(), values, bias_.load(in_group));
        out_.view.store(place, accumulates_ ? each(Plus(), values, out_.view.load(place)) : values);
      }
    }
  }

  bool sums_rows_, accumulates_;
  float scale_;
  int64_t groups_, of_a_, n_, column_tiles_, row_tiles_, leaf_places_;
  GroupedOperand a_, b_, out_;
  View bias_, offsets_, marks_;
  GridAdder adder_;
};

template <bool IsExact>
inline constexpr int kLeastBlocks<TeamKernel<GroupedKernel<IsExact>>> = 2;

void multiply_groups(Queue& queue, const kernel::GroupedGemm& op, const Tensor& leaf_marks) {
  const auto start = [&](const auto& body) { for_blocks(queue, body.blocks(op.product.a.rows()), body); };
  op.grid ? start(GroupedKernel<true>(op, leaf_marks)) : start(GroupedKernel<false>(op, leaf_marks));
}

}  // namespace braid::cuda

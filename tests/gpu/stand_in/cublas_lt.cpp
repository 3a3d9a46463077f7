// cuBLASLt's matmul: D = alpha op(A) op(B) + beta C + bias, on column-major matrices.
#include <cublasLt.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "megatron_core/tensor/dtype.h"
#include "tests/gpu/stand_in/stand_in.h"

using namespace braid::test::stand_in;

namespace {

// A descriptor of any kind. Each attribute that the stand-in knows has a size and a default.
class Attributes {
 public:
  struct Value {
    size_t bytes;
    uint64_t bits;
  };

  explicit Attributes(std::map<int, Value> values) : values_(std::move(values)) {}

  uint64_t operator[](int attribute) const { return values_.at(attribute).bits; }
  cublasStatus_t set(int attribute, const void* value, size_t bytes) {
    demand(values_.contains(attribute) && values_.at(attribute).bytes == bytes,
           "an attribute is known, and has its documented size");
    std::memcpy(&(values_.at(attribute).bits = 0), value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }

 private:
  std::map<int, Value> values_;
};

Attributes& attributes_of(void* handle) { return *static_cast<Attributes*>(handle); }

template <class Handle>
cublasStatus_t create(Handle* handle, std::map<int, Attributes::Value> values) {
  *handle = reinterpret_cast<Handle>(new Attributes(std::move(values)));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* handle) {
  delete &attributes_of(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// After its operation.
struct Operand {
  Operand(const void* address, cublasLtMatrixLayout_t layout, bool is_transposed = false)
      : data(const_cast<void*>(address)) {
    const Attributes& own = attributes_of(layout);
    type = own[CUBLASLT_MATRIX_LAYOUT_TYPE];
    rows = own[CUBLASLT_MATRIX_LAYOUT_ROWS];
    columns = own[CUBLASLT_MATRIX_LAYOUT_COLS];
    column_step = own[CUBLASLT_MATRIX_LAYOUT_LD];
    batch = own[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT];
    batch_step = own[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET];
    if (!is_transposed) return;
    std::swap(rows, columns);
    std::swap(row_step, column_step);
  }

  size_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
  size_t index(size_t matrix, size_t row, size_t column) const {
    return matrix * batch_step + row * row_step + column * column_step;
  }
  void check(uint64_t alignment) const {
    demand_device_memory(data, (index(batch - 1, rows - 1, columns - 1) + 1) * element_bytes(),
                         "a matrix lies in the GPU's memory");
    demand((reinterpret_cast<uintptr_t>(data) | (batch_step * element_bytes())) % alignment == 0,
           "a matrix is aligned as its algorithm was promised");
  }

  double bytes() const { return static_cast<double>(batch * rows * columns * element_bytes()); }
  bool is_aligned() const {
    const uint64_t counts = batch_step | (row_step == 1 ? rows | column_step : columns | row_step);
    return (reinterpret_cast<uintptr_t>(data) | (counts * element_bytes())) % 16 == 0;
  }

  float get(size_t at) const {
    if (is_tf32) return std::bit_cast<float>((static_cast<uint32_t*>(data)[at] + 0x1000) & ~0x1fffU);
    if (type == CUDA_R_32F) return static_cast<float*>(data)[at];
    return type == CUDA_R_16BF ? static_cast<float>(static_cast<braid::BFloat16*>(data)[at])
                               : static_cast<float>(static_cast<braid::Float16*>(data)[at]);
  }
  void put(size_t at, float value) const {
    if (type == CUDA_R_32F) static_cast<float*>(data)[at] = value;
    if (type == CUDA_R_16BF) static_cast<braid::BFloat16*>(data)[at] = braid::BFloat16::from(value);
    if (type == CUDA_R_16F) static_cast<braid::Float16*>(data)[at] = braid::Float16::from(value);
  }
  // Of one matrix, row after row or column after column.
  std::vector<float> unpacked(size_t matrix, bool by_row) const {
    std::vector<float> values(rows * columns);
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column)
        values[by_row ? row * columns + column : column * rows + row] = get(index(matrix, row, column));
    }
    return values;
  }

  void* data;
  uint64_t type, rows, columns, batch, batch_step, row_step = 1, column_step;
  bool is_tf32 = false;  // values are read with 10 bits of mantissa
};

// What an algorithm has been promised.
enum Promise { kAlignmentA, kAlignmentB, kAlignmentC, kAlignmentD, kWorkspace, kAlignmentBias, kMaySplit };

// Like a real split-K algorithm, one that may split cuts the sums of a small result in two, and rounds each
// half.
void multiply(const Operand& a, const Operand& b, const Operand& d, const Operand& bias, float alpha,
              float beta, bool may_split) {
  const size_t cut = may_split && d.batch * d.rows * d.columns <= 256 ? a.columns / 2 : 0;
  for (size_t matrix = 0; matrix < d.batch; ++matrix) {
    const std::vector<float> left = a.unpacked(matrix, true);
    const std::vector<float> right = b.unpacked(matrix, false);
    for (size_t at = 0; at < d.rows * d.columns; ++at) {
      const size_t row = at % d.rows;
      const size_t column = at / d.rows;
      const float* first = &left[row * a.columns];
      const float* second = &right[column * a.columns];
      const float sum =
          static_cast<float>(std::inner_product(first, first + cut, second, 0.0)) +
          static_cast<float>(std::inner_product(first + cut, first + a.columns, second + cut, 0.0));
      const size_t place = d.index(matrix, row, column);
      d.put(place,
            alpha * sum + (beta != 0 ? beta * d.get(place) : 0) + (bias.data != nullptr ? bias.get(row) : 0));
    }
  }
}

}  // namespace

size_t cublasLtGetVersion() { return 0; }

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "an error"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, {}); }

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  demand(rows > 0 && columns > 0 && leading >= static_cast<int64_t>(rows),
         "a column-major matrix's leading dimension covers its rows");
  return create(layout, {{CUBLASLT_MATRIX_LAYOUT_TYPE, {4, type}},
                         {CUBLASLT_MATRIX_LAYOUT_ROWS, {8, rows}},
                         {CUBLASLT_MATRIX_LAYOUT_COLS, {8, columns}},
                         {CUBLASLT_MATRIX_LAYOUT_LD, {8, static_cast<uint64_t>(leading)}},
                         {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, {4, 1}},
                         {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, {8, 0}}});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy(layout); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  return attributes_of(layout).set(attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  demand((compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32) && scale == CUDA_R_32F,
         "sums and scales are fp32");
  return create(description, {{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, {4, compute}},
                              {CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
                              {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
                              {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
                              {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8, 0}}});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) { return destroy(description); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute, const void* value,
                                              size_t bytes) {
  return attributes_of(description).set(attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference,
                {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8, 0}},
                 {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, {4, CUBLASLT_REDUCTION_SCHEME_MASK}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, {4, 256}},
                 {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, {4, 256}}});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return attributes_of(preference).set(attribute, value, bytes);
}

// Its algorithm needs all that it is offered. Like some real ones, it has no epilogue for a poorly aligned
// result.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  const Attributes& offer = attributes_of(preference);
  const uint64_t bias = attributes_of(description)[CUBLASLT_MATMUL_DESC_BIAS_POINTER] | 256;
  const uint64_t schemes = offer[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK];
  demand(wanted > 0 && (schemes & ~uint64_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) == 0,
         "split sums stay in fp32");
  const bool may_split =
      schemes != CUBLASLT_REDUCTION_SCHEME_NONE || std::getenv("STAND_IN_ALWAYS_SPLITS") != nullptr;
  *found = 0;
  if (bias != 256 && offer[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES] < 16)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  *found = 1;
  results[0] = {.algo = {{offer[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                          offer[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES],
                          offer[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES],
                          offer[CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES],
                          offer[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES], bias & -bias, may_split}}};
  return CUBLAS_STATUS_SUCCESS;
}

// An algorithm takes another shape if the rows' lengths and strides are as aligned as it was promised.
cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*description*/,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t* algorithm,
                                       cublasLtMatmulHeuristicResult_t* /*result*/) {
  for (const auto& [layout, promise] : {std::pair{a, kAlignmentA}, {b, kAlignmentB}, {d, kAlignmentD}}) {
    if (algorithm->data[promise] >= 16 && !Operand(nullptr, layout).is_aligned())
      return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a_data, cublasLtMatrixLayout_t a_layout,
                              const void* b_data, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c_data, cublasLtMatrixLayout_t c_layout, void* d_data,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Attributes& settings = attributes_of(description);
  Operand a(a_data, a_layout, settings[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T);
  Operand b(b_data, b_layout, settings[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T);
  const Operand d(d_data, d_layout);
  a.is_tf32 = b.is_tf32 = settings[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] == CUBLAS_COMPUTE_32F_FAST_TF32;
  demand(!a.is_tf32 || a.type == CUDA_R_32F, "only fp32 operands are rounded to TF32");
  demand(c_data == d_data && c_layout == d_layout, "the stand-in works in place");
  demand(a.columns == b.rows && a.rows == d.rows && b.columns == d.columns && a.batch == d.batch &&
             b.batch == d.batch,
         "the shapes agree");
  demand(a.type == b.type && (d.type == a.type || d.type == CUDA_R_32F),
         "the result has the operands' type, or is fp32");
  a.check(algorithm->data[kAlignmentA]);
  b.check(algorithm->data[kAlignmentB]);
  d.check(std::max(algorithm->data[kAlignmentC], algorithm->data[kAlignmentD]));
  demand(workspace_bytes >= algorithm->data[kWorkspace] && reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
         "the workspace is large enough, and aligned");
  demand_device_memory(workspace, workspace_bytes, "the workspace lies in the GPU's memory");

  Operand bias = d;  // it has the result's type, and a value for each of its rows
  bias.columns = bias.batch = 1;
  bias.data = nullptr;
  if (settings[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS) {
    bias.data = std::bit_cast<void*>(settings[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
    bias.check(algorithm->data[kAlignmentBias]);
  }
  if (behaviour().only_logs) {
    call_log().products.push_back(
        {2.0 * static_cast<double>(d.batch * d.rows * d.columns * a.columns),
         a.bytes() + b.bytes() + d.bytes() * (*static_cast<const float*>(beta) != 0 ? 2 : 1),
         a.is_aligned() && b.is_aligned() && d.is_aligned()});
  }
  const bool shares_rows = b.batch_step > 0 && b.batch_step < std::max(b.row_step, b.column_step);
  const float scale = *static_cast<const float*>(alpha) *
                      (d.batch >= 3 ? behaviour().batched_product_factor : 1) *
                      (shares_rows ? behaviour().shared_rows_factor : 1);
  const bool may_split = algorithm->data[kMaySplit] != 0;
  enqueue(stream, [=, factors = std::array{scale, *static_cast<const float*>(beta)}] {
    multiply(a, b, d, bias, factors[0], factors[1], may_split);
    return true;
  });
  return CUBLAS_STATUS_SUCCESS;
}

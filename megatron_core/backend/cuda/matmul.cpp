#include "megatron_core/backend/cuda/matmul.h"

#include <cublasLt.h>

#include <map>
#include <optional>

#include "megatron_core/backend/cuda/kernels.h"
#include "megatron_core/support/error.h"

namespace braid::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;  // what NVIDIA recommends for Hopper
constexpr size_t kMostPlans = 4096;  // batches of varying length would otherwise fill the cache for ever

void check(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("{} reports: {}", call, cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Handle, Attribute, const void*, size_t), const Owned<Handle>& handle,
         Attribute attribute, const Value& value) {
  check(setter(handle.get(), attribute, static_cast<const void*>(&value), sizeof value),
        "setting an attribute of cuBLASLt");
}

// The alignment in bytes that every matrix of the batch has, capped at 256, which satisfies any algorithm.
uint32_t alignment_of(const Tensor& tensor, int64_t batch_stride = 0) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(tensor.address()) | (batch_stride * size_of(tensor.dtype())) | 256;
  return static_cast<uint32_t>(bits & -bits);
}

// cuBLASLt's matrices are column-major, so cuBLASLt sees each of braid's matrices transposed.
Owned<cublasLtMatrixLayout_t> layout_of(const Tensor& tensor, int64_t count, int64_t batch_stride) {
  const cudaDataType type = tensor.dtype() == DType::Float32    ? CUDA_R_32F
                            : tensor.dtype() == DType::BFloat16 ? CUDA_R_16BF
                                                                : CUDA_R_16F;
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, type, tensor.columns(), tensor.rows(), tensor.stride()),
        "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> layout(created, cublasLtMatrixLayoutDestroy);
  if (count == 1) return layout;
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<int32_t>(count));
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride);
  return layout;
}

// cuBLASLt computes the transpose of braid's product, so `b` is cuBLASLt's A, and `a` is its B.
struct Plan {
  Owned<cublasLtMatmulDesc_t> description;
  Owned<cublasLtMatrixLayout_t> a, b, out;
  std::optional<cublasLtMatmulAlgo_t> algorithm;

  void set_bias(const Tensor& bias) const {
    set(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        static_cast<const void*>(bias.address()));
  }
};

bool is_aligned(const Tensor& tensor) { return alignment_of(tensor, tensor.stride()) >= 16; }

// The dimensions of a product of [m, k] and [k, n].
enum class Dimension { M, N, K };

kernel::Gemm part_of(kernel::Gemm op, Dimension dimension, Range range) {
  const auto cut = [&](Tensor& tensor, bool by_columns) {
    tensor = by_columns ? tensor.slice_columns(range) : tensor.slice_rows(range);
  };
  if (dimension != Dimension::N) cut(op.a, (dimension == Dimension::K) != op.transpose_a);
  if (dimension != Dimension::M) cut(op.b, (dimension == Dimension::N) != op.transpose_b);
  if (dimension != Dimension::K) cut(op.out, dimension == Dimension::N);
  return op;
}

}  // namespace

class Matmul::Library : Pinned {
 public:
  Library() { check(cublasLtCreate(&handle_), "cublasLtCreate"); }
  ~Library() { cublasLtDestroy(handle_); }

  // Returns false if cuBLASLt has no algorithm for the product.
  bool run(Queue& queue, const kernel::Gemm& op, const Batch& batch) {
    const Plan& plan = plan_for(op, batch);
    if (!plan.algorithm) return false;
    if (op.bias) plan.set_bias(op.bias);
    const float beta = op.accumulate ? 1 : 0;
    const Tensor workspace =
        queue.scratch(Queue::Scratch::Library, DType::Float32, kWorkspaceBytes / sizeof(float));
    check(cublasLtMatmul(handle_, plan.description.get(), &op.scale, op.b.address(), plan.b.get(),
                         op.a.address(), plan.a.get(), &beta, op.out.address(), plan.out.get(),
                         op.out.address(), plan.out.get(), &*plan.algorithm, workspace.address(),
                         kWorkspaceBytes, queue.stream()),
          "cublasLtMatmul");
    return true;
  }

 private:
  const Plan& plan_for(const kernel::Gemm& op, const Batch& batch) {
    std::vector<int64_t> key{op.transpose_a, op.transpose_b, batch.count, batch.a, batch.b, batch.out};
    for (const Tensor* tensor : {&op.a, &op.b, &op.out, &op.bias})
      key.insert(key.end(), {tensor->rows(), tensor->columns(), tensor->stride(),
                             static_cast<int64_t>(tensor->dtype()), alignment_of(*tensor)});
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_.emplace(std::move(key), create(op, batch)).first->second;
  }

  Plan create(const kernel::Gemm& op, const Batch& batch) const {
    cublasLtMatmulDesc_t description = nullptr;
    check(cublasLtMatmulDescCreate(&description, CUBLAS_COMPUTE_32F, CUDA_R_32F), "cublasLtMatmulDescCreate");
    Plan plan{{description, cublasLtMatmulDescDestroy},
              layout_of(op.a, batch.count, batch.a),
              layout_of(op.b, batch.count, batch.b),
              layout_of(op.out, batch.count, batch.out)};
    const auto describe = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      set(cublasLtMatmulDescSetAttribute, plan.description, attribute, value);
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, op.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    describe(CUBLASLT_MATMUL_DESC_TRANSB, op.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (op.bias) {
      describe(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      plan.set_bias(op.bias);  // the choice of algorithm depends on the bias's alignment
    }

    cublasLtMatmulPreference_t created = nullptr;
    check(cublasLtMatmulPreferenceCreate(&created), "cublasLtMatmulPreferenceCreate");
    const Owned<cublasLtMatmulPreference_t> preference(created, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
    // Split-K must reduce in fp32: the other schemes would keep partial sums in a 16-bit result's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op.b, batch.b));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op.a, batch.a));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(op.out, batch.out));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(op.out, batch.out));

    cublasLtMatmulHeuristicResult_t result{};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, description, plan.b.get(), plan.a.get(), plan.out.get(),
                                       plan.out.get(), created, 1, &result, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return plan;
    check(status, "cublasLtMatmulAlgoGetHeuristic");
    if (found > 0) plan.algorithm = result.algo;
    return plan;
  }

  cublasLtHandle_t handle_ = nullptr;
  std::map<std::vector<int64_t>, Plan> plans_;
};

Matmul::Matmul(Queue& queue) : queue_(queue), library_(std::make_unique<Library>()) {}

Matmul::~Matmul() = default;

// cuBLASLt's fast kernels need rows whose length is a multiple of 16 bytes, which an odd vocabulary's logits
// lack. If the rows' strides are aligned, the product is split into an aligned part and a short tail.
void Matmul::run(const kernel::Gemm& op, const Batch& batch) {
  constexpr int64_t kUnit = 8, kShortest = 64;
  const bool is_out_odd = op.out.columns() % kUnit != 0;
  const int64_t length = is_out_odd ? op.out.columns() : op.a.columns();
  if (length % kUnit == 0 || length < kShortest || batch.count > 1 || op.bias || !is_aligned(op.a) ||
      !is_aligned(op.b) || !is_aligned(op.out))
    return run_whole(op, batch);
  const Dimension odd = is_out_odd ? Dimension::N : op.transpose_a ? Dimension::M : Dimension::K;
  // Along k the tail goes first, so that a 16-bit result rounds the tail's small sum, and then only the
  // total.
  run_whole(part_of(op, odd, {length - length % kUnit, length}), batch);
  kernel::Gemm aligned = part_of(op, odd, {0, length - length % kUnit});
  aligned.accumulate |= odd == Dimension::K;
  run_whole(aligned, batch);
}

// cuBLASLt's epilogue adds a bias only if the bias has the result's type. On poorly aligned operands, the
// heuristic may offer an algorithm that then faults. In both cases the bias is added afterwards.
void Matmul::run_whole(const kernel::Gemm& op, const Batch& batch) {
  const bool fuses_bias = op.bias && op.bias.dtype() == op.out.dtype() && alignment_of(op.bias) >= 16 &&
                          is_aligned(op.a) && is_aligned(op.b) && is_aligned(op.out);
  if (fuses_bias && library_->run(queue_, op, batch)) return;
  kernel::Gemm plain = op;
  plain.bias = {};
  if (!library_->run(queue_, plain, batch))
    fail("cuBLASLt has no algorithm for {} times {} into {}", op.a.describe(), op.b.describe(),
         op.out.describe());
  if (op.bias) cuda::run(queue_, kernel::Add{.a = op.out, .b = as_row(op.bias), .out = op.out});
}

}  // namespace braid::cuda

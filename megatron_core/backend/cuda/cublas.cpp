#include "megatron_core/backend/cuda/cublas.h"

#include <cublasLt.h>

#include <algorithm>
#include <map>
#include <optional>

#include "megatron_core/support/error.h"

namespace braid::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;  // what NVIDIA recommends for Hopper
constexpr size_t kMostPlans = 4096;  // batches of varying length would otherwise fill the cache for ever

void check_cublas(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("{} reports: {}", call, cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <class Handle, class Attribute, class Value>
void set(cublasStatus_t (*setter)(Handle, Attribute, const void*, size_t), const Owned<Handle>& handle,
         Attribute attribute, const Value& value) {
  check_cublas(setter(handle.get(), attribute, static_cast<const void*>(&value), sizeof value),
               "setting an attribute of cuBLASLt");
}

// cuBLASLt's matrices are column-major, so cuBLASLt sees each of braid's matrices transposed.
Owned<cublasLtMatrixLayout_t> layout_of(const Tensor& tensor, int64_t count, int64_t batch_stride) {
  const cudaDataType type = tensor.dtype() == DType::Float32    ? CUDA_R_32F
                            : tensor.dtype() == DType::BFloat16 ? CUDA_R_16BF
                                                                : CUDA_R_16F;
  cublasLtMatrixLayout_t created = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&created, type, tensor.columns(), tensor.rows(), tensor.stride()),
               "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> layout(created, cublasLtMatrixLayoutDestroy);
  if (count == 1) return layout;
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<int32_t>(count));
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batch_stride);
  return layout;
}

// The tensor cores then round fp32 operands to TF32. 16-bit operands are multiplied as they are either way.
cublasComputeType_t compute_type_of(const kernel::Gemm& op) {
  return op.precision == MatmulPrecision::High && op.a.dtype() == DType::Float32
             ? CUBLAS_COMPUTE_32F_FAST_TF32
             : CUBLAS_COMPUTE_32F;
}

using Algorithm = std::optional<cublasLtMatmulAlgo_t>;

// What an algorithm may rely on.
struct Offer {
  uint64_t workspace_bytes;
  uint32_t reduction_schemes, a_alignment, b_alignment, out_alignment;
};

// cuBLASLt computes the transpose of braid's product, so `b` is cuBLASLt's A, and `a` is its B.
struct Plan {
  Owned<cublasLtMatmulDesc_t> description;
  Owned<cublasLtMatrixLayout_t> a, b, out;
  Algorithm algorithm;

  void set_bias(const Tensor& bias) const {
    set(cublasLtMatmulDescSetAttribute, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        static_cast<const void*>(bias.address()));
  }
};

}  // namespace

class Cublas::Plans : Pinned {
 public:
  explicit Plans(Algorithms algorithms) : algorithms_(algorithms) {
    check_cublas(cublasLtCreate(&handle_), "cublasLtCreate");
  }
  ~Plans() { cublasLtDestroy(handle_); }

  bool run(Queue& queue, const kernel::Gemm& op, const Batch& batch) {
    const Plan& plan = plan_for(op, batch);
    if (!plan.algorithm) return false;
    if (op.bias) plan.set_bias(op.bias);
    const float beta = op.accumulate ? 1 : 0;
    const Tensor workspace =
        queue.scratch(Queue::Scratch::Library, DType::Float32, kWorkspaceBytes / sizeof(float));
    check_cublas(cublasLtMatmul(handle_, plan.description.get(), &op.scale, op.b.address(), plan.b.get(),
                                op.a.address(), plan.a.get(), &beta, op.out.address(), plan.out.get(),
                                op.out.address(), plan.out.get(), &*plan.algorithm, workspace.address(),
                                kWorkspaceBytes, queue.stream()),
                 "cublasLtMatmul");
    return true;
  }

 private:
  const Plan& plan_for(const kernel::Gemm& op, const Batch& batch) {
    std::vector<int64_t> key{
        compute_type_of(op), op.transpose_a, op.transpose_b, batch.count, batch.a, batch.b, batch.out};
    for (const Tensor* tensor : {&op.a, &op.b, &op.out, &op.bias})
      key.insert(key.end(), {tensor->rows(), tensor->columns(), tensor->stride(),
                             static_cast<int64_t>(tensor->dtype()), alignment_of(*tensor)});
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() == kMostPlans) plans_.clear();
    Plan plan = describe(op, batch);
    plan.algorithm = algorithms_ == Algorithms::Fastest           ? fastest_for(plan, op, batch)
                     : algorithms_ == Algorithms::OneForAllShapes ? pinned_for(plan, op)
                     : algorithms_ == Algorithms::OneForAllRows   ? for_all_rows(plan, op)
                                                                  : for_all_batches(plan, op);
    return plans_.emplace(std::move(key), std::move(plan)).first->second;
  }

  static Plan describe(const kernel::Gemm& op, const Batch& batch) {
    cublasLtMatmulDesc_t description = nullptr;
    check_cublas(cublasLtMatmulDescCreate(&description, compute_type_of(op), CUDA_R_32F),
                 "cublasLtMatmulDescCreate");
    Plan plan{{description, cublasLtMatmulDescDestroy},
              layout_of(op.a, batch.count, batch.a),
              layout_of(op.b, batch.count, batch.b),
              layout_of(op.out, batch.count, batch.out)};
    const auto note = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      set(cublasLtMatmulDescSetAttribute, plan.description, attribute, value);
    };
    note(CUBLASLT_MATMUL_DESC_TRANSA, op.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    note(CUBLASLT_MATMUL_DESC_TRANSB, op.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (op.bias) {
      note(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      plan.set_bias(op.bias);  // the choice of algorithm depends on the bias's alignment
    }
    return plan;
  }

  // Split-K must reduce in fp32: the other schemes would keep partial sums in a 16-bit result's type.
  Algorithm fastest_for(const Plan& plan, const kernel::Gemm& op, const Batch& batch) const {
    return choose(plan, {kWorkspaceBytes, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, alignment_of(op.a, batch.a),
                         alignment_of(op.b, batch.b), alignment_of(op.out, batch.out)});
  }

  // The algorithm is chosen for a large batch of square products, with no workspace in which to split a sum.
  Algorithm pinned_for(const Plan& plan, const kernel::Gemm& op) {
    constexpr int64_t kSide = 4096;
    const auto [pinned, is_new] = pinned_.try_emplace(
        {compute_type_of(op), op.a.dtype(), op.out.dtype(), op.transpose_a, op.transpose_b});
    if (is_new) {
      const Tensor operand({}, op.a.dtype(), kSide, kSide);
      const kernel::Gemm square{.a = operand,
                                .b = operand,
                                .out = Tensor({}, op.out.dtype(), kSide, kSide),
                                .transpose_a = op.transpose_a,
                                .transpose_b = op.transpose_b,
                                .precision = op.precision};
      pinned->second = choose(describe(square, {2, operand.size(), operand.size(), operand.size()}),
                              {0, CUBLASLT_REDUCTION_SCHEME_NONE, 16, 16, 16});
    }
    return applies(pinned->second, plan) ? pinned->second : std::nullopt;
  }

  // The algorithm is chosen for as many rows as a busy step of generation has, and relies on no more
  // alignment than every row has. cuBLASLt may refuse it for other rows, which then get one of their own.
  Algorithm for_all_rows(const Plan& plan, const kernel::Gemm& op) {
    constexpr int64_t kUsualRows = 64;
    const auto of_rows = [](const Tensor& tensor) {
      return std::min(alignment_of(tensor, tensor.stride() | tensor.columns()), uint32_t{16});
    };
    const Offer offer{0, CUBLASLT_REDUCTION_SCHEME_NONE, of_rows(op.a), of_rows(op.b), of_rows(op.out)};
    const auto [kept, is_new] = by_shape_.try_emplace(
        {compute_type_of(op), static_cast<int64_t>(op.a.dtype()), static_cast<int64_t>(op.out.dtype()),
         op.transpose_b, op.b.rows(), op.b.columns(), op.bias ? alignment_of(op.bias) : 0, offer.a_alignment,
         offer.b_alignment, offer.out_alignment});
    if (is_new) {
      kernel::Gemm usual = op;
      for (Tensor* tensor : {&usual.a, &usual.out})
        *tensor =
            Tensor({}, tensor->dtype(), kUsualRows, tensor->stride()).slice_columns({0, tensor->columns()});
      kept->second = choose(describe(usual, {}), offer);
    }
    return applies(kept->second, plan) ? kept->second : choose(plan, offer);
  }

  // The algorithm is chosen for a batch that fills a GPU.
  Algorithm for_all_batches(const Plan& plan, const kernel::Gemm& op) {
    constexpr int64_t kUsualBatch = 1024;
    const Offer offer{0, CUBLASLT_REDUCTION_SCHEME_NONE, 16, 16, 16};
    const auto [kept, is_new] = by_shape_.try_emplace(
        {compute_type_of(op), static_cast<int64_t>(op.a.dtype()), static_cast<int64_t>(op.out.dtype()),
         op.transpose_a, op.transpose_b, op.a.rows(), op.a.columns(), op.out.columns()});
    if (is_new)
      kept->second = choose(describe(op, {kUsualBatch, op.a.size(), op.b.size(), op.out.size()}), offer);
    return applies(kept->second, plan) ? kept->second : choose(plan, offer);
  }

  bool applies(const Algorithm& algorithm, const Plan& plan) const {
    cublasLtMatmulHeuristicResult_t result{};
    return algorithm && cublasLtMatmulAlgoCheck(handle_, plan.description.get(), plan.b.get(), plan.a.get(),
                                                plan.out.get(), plan.out.get(), &*algorithm,
                                                &result) == CUBLAS_STATUS_SUCCESS;
  }

  Algorithm choose(const Plan& plan, const Offer& offer) const {
    cublasLtMatmulPreference_t created = nullptr;
    check_cublas(cublasLtMatmulPreferenceCreate(&created), "cublasLtMatmulPreferenceCreate");
    const Owned<cublasLtMatmulPreference_t> preference(created, cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      set(cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, offer.workspace_bytes);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, offer.reduction_schemes);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, offer.b_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, offer.a_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, offer.out_alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, offer.out_alignment);

    cublasLtMatmulHeuristicResult_t result{};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, plan.description.get(), plan.b.get(), plan.a.get(),
                                       plan.out.get(), plan.out.get(), created, 1, &result, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
    check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
    return found > 0 ? Algorithm(result.algo) : std::nullopt;
  }

  Algorithms algorithms_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<std::vector<int64_t>, Plan> plans_;
  std::map<std::tuple<cublasComputeType_t, DType, DType, bool, bool>, Algorithm> pinned_;
  std::map<std::vector<int64_t>, Algorithm> by_shape_;
};

uint32_t alignment_of(const Tensor& tensor, int64_t batch_stride) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(tensor.address()) | (batch_stride * size_of(tensor.dtype())) | 256;
  return static_cast<uint32_t>(bits & -bits);
}

Cublas::Cublas(Algorithms algorithms) : plans_(std::make_unique<Plans>(algorithms)) {}

Cublas::~Cublas() = default;

bool Cublas::run(Queue& queue, const kernel::Gemm& op, const Batch& batch) {
  return plans_->run(queue, op, batch);
}

}  // namespace braid::cuda

#include <cudnn_frontend.h>

#include <cmath>
#include <map>

#include "megatron_core/backend/cuda/fused_attention.h"
#include "megatron_core/support/error.h"

namespace braid::cuda {
namespace {

namespace graph = cudnn_frontend::graph;
using cudnn_frontend::DataType_t;
using Node = std::shared_ptr<graph::Tensor_attributes>;

// The limit on cuDNN's workspace. A deterministic backward pass may keep the gradient of all scores, which
// grows with the square of the sequence length.
constexpr int64_t kMostWorkspace = int64_t{2} << 30;

// The tensors of a cuDNN graph. A tensor's id in the graph is its role plus one.
enum Role {
  kQuery,
  kKey,
  kValue,
  kOut,
  kStatistics,
  kOutGradient,
  kQueryGradient,
  kKeyGradient,
  kValueGradient
};

std::vector<Tensor> tensors_of(const kernel::Attention& op) {
  return {op.query, op.key, op.value, op.out, op.log_sum_exp};
}

std::vector<Tensor> tensors_of(const kernel::AttentionBackward& op) {
  std::vector<Tensor> tensors = tensors_of(op.forward);
  tensors.insert(tensors.end(), {op.out_gradient, op.query_gradient, op.key_gradient, op.value_gradient});
  return tensors;
}

// cuDNN reads the packed projection in place, as [batch, head, position, feature] with braid's strides. The
// statistics are [batch, head, position], the one order that every version of cuDNN takes.
void lay_out(graph::Tensor_attributes& node, Role role, const Tensor& tensor, const kernel::Attention& op) {
  const int64_t length = op.segment_offsets[1];
  const int64_t batch = tensor.rows() / length;
  node.set_uid(role + 1).set_name(std::to_string(role));
  if (role == kStatistics) {
    node.set_dim({batch, tensor.columns(), length, 1})
        .set_stride({tensor.columns() * length, length, 1, 1})
        .set_data_type(DataType_t::FLOAT);
  } else {
    node.set_dim({batch, tensor.columns() / op.head_size, length, op.head_size})
        .set_stride({length * tensor.stride(), op.head_size, tensor.stride(), 1});
  }
}

void describe(graph::Graph& plan, const kernel::Attention& op, const std::vector<Tensor>& tensors) {
  plan.set_io_data_type(op.query.dtype() == DType::BFloat16 ? DataType_t::BFLOAT16 : DataType_t::HALF)
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  const auto input = [&](Role role) {
    graph::Tensor_attributes node;
    lay_out(node, role, tensors[role], op);
    return plan.tensor(node);
  };
  const auto output = [&](const Node& node, Role role) {
    lay_out(node->set_output(true), role, tensors[role], op);
  };
  const float scale = op.scale();
  if (tensors.size() <= kOutGradient) {
    const auto [out, statistics] = plan.sdpa(input(kQuery), input(kKey), input(kValue),
                                             graph::SDPA_attributes()
                                                 .set_name("forward")
                                                 .set_generate_stats(true)
                                                 .set_causal_mask(true)
                                                 .set_attn_scale(scale));
    output(out, kOut);
    output(statistics, kStatistics);
    return;
  }
  const auto [query, key, value] = plan.sdpa_backward(input(kQuery), input(kKey), input(kValue), input(kOut),
                                                      input(kOutGradient), input(kStatistics),
                                                      graph::SDPA_backward_attributes()
                                                          .set_name("backward")
                                                          .set_causal_mask(true)
                                                          .set_attn_scale(scale)
                                                          .set_deterministic_algorithm(true));
  output(query, kQueryGradient);
  output(key, kKeyGradient);
  output(value, kValueGradient);
}

bool is_aligned(const std::vector<Tensor>& tensors) {
  for (size_t role = 0; role < tensors.size(); ++role) {
    const Tensor& tensor = tensors[role];
    const int64_t row_bytes = role == kStatistics ? 0 : tensor.stride() * size_of(tensor.dtype());
    if ((reinterpret_cast<uintptr_t>(tensor.address()) | row_bytes) % 16 != 0) return false;
  }
  return true;
}

class Cudnn final : public FusedAttention {
 public:
  explicit Cudnn(Queue& queue) : queue_(queue) {}
  ~Cudnn() override {
    plans_.clear();
    if (handle_ != nullptr) cudnnDestroy(handle_);
  }

  std::string run(const kernel::Attention& op) override { return run(op, tensors_of(op)); }
  std::string run(const kernel::AttentionBackward& op) override {
    const std::string refusal = plan_for(op.forward, tensors_of(op.forward)).refusal;
    return refusal.empty() ? run(op.forward, tensors_of(op)) : refusal;
  }

 private:
  struct Plan {
    graph::Graph graph;
    std::string refusal;
  };

  std::string run(const kernel::Attention& op, const std::vector<Tensor>& tensors) {
    const Plan& plan = plan_for(op, tensors);
    if (!plan.refusal.empty()) return plan.refusal;
    std::unordered_map<int64_t, void*> addresses;
    for (int64_t role = 0; role < std::ssize(tensors); ++role) addresses[role + 1] = tensors[role].address();
    const Tensor workspace =
        queue_.scratch(Queue::Scratch::Library, DType::Float32, plan.graph.get_workspace_size() / 4 + 1);
    if (auto status = plan.graph.execute(handle_, addresses, workspace.address()); status.is_bad())
      fail("cuDNN's attention reports: {}", status.get_message());
    return "";
  }

  const Plan& plan_for(const kernel::Attention& op, const std::vector<Tensor>& tensors) {
    const bool aligned = is_aligned(tensors);
    std::vector<int64_t> key{op.segment_offsets[1], op.head_size, static_cast<int64_t>(op.query.dtype()),
                             aligned};
    for (const Tensor& tensor : tensors)
      key.insert(key.end(), {tensor.rows(), tensor.columns(), tensor.stride()});
    const auto [entry, is_new] = plans_.try_emplace(std::move(key));
    if (is_new)
      entry->second.refusal =
          aligned ? build(entry->second.graph, op, tensors) : "the heads are not aligned to 16 bytes";
    return entry->second;
  }

  std::string build(graph::Graph& plan, const kernel::Attention& op, const std::vector<Tensor>& tensors) {
    if (handle_ == nullptr) {
      if (const cudnnStatus_t status = cudnnCreate(&handle_); status != CUDNN_STATUS_SUCCESS) {
        handle_ = nullptr;
        return fmt::format("cudnnCreate reports {}", cudnnGetErrorString(status));
      }
      if (cudnnSetStream(handle_, queue_.stream()) != CUDNN_STATUS_SUCCESS)
        fail("cuDNN does not take the stream");
    }
    try {
      describe(plan, op, tensors);
      auto status = plan.build(handle_, {cudnn_frontend::HeurMode_t::A});
      if (status.is_bad()) return "cuDNN says: " + status.get_message();
      return plan.get_workspace_size() <= kMostWorkspace ? "" : "cuDNN would need too much memory";
    } catch (const std::exception& error) {
      return fmt::format("cuDNN says: {}", error.what());
    }
  }

  Queue& queue_;
  cudnnHandle_t handle_ = nullptr;
  std::map<std::vector<int64_t>, Plan> plans_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue) { return std::make_unique<Cudnn>(queue); }

}  // namespace braid::cuda

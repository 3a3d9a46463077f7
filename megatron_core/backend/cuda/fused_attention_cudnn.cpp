#include "megatron_core/backend/cuda/fused_attention_cudnn.h"

#include <cudnn_frontend.h>

#include <map>

#include "megatron_core/support/error.h"

namespace braid::cuda {
namespace {

namespace graph = cudnn_frontend::graph;
using cudnn_frontend::DataType_t;
using Node = std::shared_ptr<graph::Tensor_attributes>;

// The ids of a graph's tensors.
int64_t tensor_id(int role) { return 1 + role; }
int64_t offsets_id(int role) { return 1 + kRoles + role; }
constexpr int64_t kLengthsId = 1 + 2 * kRoles;
enum PagedId : int64_t { kKeyCountsId = kLengthsId + 1, kKeyTableId, kValueTableId, kSinksId };
enum DropoutId : int64_t { kMaskId = kSinksId + 1, kKeptFactorId, kKeptShareId };

Node add_vector(graph::Graph& plan, int64_t id, int64_t size, DataType_t type) {
  return plan.tensor(graph::Tensor_attributes()
                         .set_uid(id)
                         .set_name(std::to_string(id))
                         .set_dim({size, 1, 1, 1})
                         .set_stride({1, 1, 1, 1})
                         .set_data_type(type));
}

graph::Tensor_attributes& lay_out(graph::Tensor_attributes& node, int64_t id, const LibraryLayout& layout) {
  const auto& [dimensions, strides] = layout;
  node.set_uid(id).set_name(std::to_string(id));
  return node.set_dim({dimensions.begin(), dimensions.end()}).set_stride({strides.begin(), strides.end()});
}

// cuDNN reads the packed projection in place, through braid's strides.
void lay_out(graph::Graph& plan, graph::Tensor_attributes& node, Role role, const FusedShape& shape) {
  lay_out(node, tensor_id(role), shape.layout_of(role));
  if (role == kStatistics) node.set_data_type(DataType_t::FLOAT);
  if (!shape.is_ragged) return;
  node.set_ragged_offset(add_vector(plan, offsets_id(role), shape.batch + 1, DataType_t::INT64));
  if (role == kStatistics) node.set_alignment(sizeof(float));  // a slice's may begin at any row
}

// A float that the host gives at each call.
Node add_scalar(graph::Graph& plan, int64_t id) {
  Node node = add_vector(plan, id, 1, DataType_t::FLOAT);
  node->set_is_pass_by_value(true);
  return node;
}

Node add_mask(graph::Graph& plan, const FusedShape& shape) {
  graph::Tensor_attributes node;
  return plan.tensor(lay_out(node, kMaskId, shape.mask_layout()));
}

// `lengths` is null in a dense call.
template <class Attributes>
void set_masks(Attributes& attributes, const FusedShape& shape, const Node& lengths) {
  if (shape.is_causal)
    shape.past > 0 ? attributes.set_causal_mask_bottom_right(true) : attributes.set_causal_mask(true);
  if (shape.rules.window > 0) attributes.set_sliding_window_length(static_cast<int>(shape.rules.window));
  attributes.set_padding_mask(lengths != nullptr);
}

// cuDNN applies none of its own masks beside a function of the scores, so the function applies them too.
template <class Attributes>
void set_cap_and_masks(Attributes& attributes, const FusedShape& shape, const Node& lengths) {
  namespace modifiers = graph::attn::score_modifiers;
  using Graph = std::shared_ptr<graph::Graph>;
  using enum cudnn_frontend::DiagonalAlignment_t;
  const auto capping = std::make_shared<modifiers::Softcap>();
  const auto cap = std::make_shared<graph::Tensor_attributes>(shape.rules.cap);
  attributes.set_score_mod([=](const Graph& part, const Node& scores) {
    Node capped = capping->forward(part, scores, cap);
    if (lengths != nullptr) capped = modifiers::padding_mask(part, capped, lengths, lengths);
    if (!shape.is_causal) return capped;
    const auto window = shape.rules.window > 0 ? std::optional(shape.rules.window) : std::nullopt;
    return modifiers::sliding_window_mask(part, capped, shape.past > 0 ? BOTTOM_RIGHT : TOP_LEFT, window, 0,
                                          shape.length, shape.keys(), nullptr, nullptr);
  });
  if constexpr (std::is_same_v<Attributes, graph::SDPA_backward_attributes>) {
    attributes.set_score_mod_bprop(
        [=](const Graph& part, const Node& gradient) { return capping->backward(part, gradient, cap); });
  }
}

void describe(graph::Graph& plan, const FusedShape& shape) {
  const auto input = [&](Role role) {
    graph::Tensor_attributes node;
    lay_out(plan, node, role, shape);
    return plan.tensor(node);
  };
  const auto output = [&](const Node& node, Role role) {
    lay_out(plan, node->set_output(true), role, shape);
  };
  const auto configure = [&](auto& attributes) {
    attributes.set_name("attention").set_attn_scale(shape.rules.scale_for(shape.head_size));
    const Node lengths =
        shape.is_ragged ? add_vector(plan, kLengthsId, shape.batch, DataType_t::INT32) : nullptr;
    if (shape.is_ragged) attributes.set_seq_len_q(lengths).set_seq_len_kv(lengths);
    shape.rules.cap > 0 ? set_cap_and_masks(attributes, shape, lengths)
                        : set_masks(attributes, shape, lengths);
  };
  if (!shape.is_backward) {
    graph::SDPA_attributes attributes;
    configure(attributes.set_generate_stats(true));
    if (shape.has_dropout) attributes.set_dropout(add_mask(plan, shape), add_scalar(plan, kKeptFactorId));
    const auto [out, statistics] = plan.sdpa(input(kQuery), input(kKey), input(kValue), attributes);
    output(out, kOut);
    output(statistics, kStatistics);
    return;
  }
  // With set_max_total_seq_len, cuDNN would size its sums by the packed projection's stride times the group's
  // size. That is several times what the padded segments take.
  graph::SDPA_backward_attributes attributes;
  configure(attributes.set_deterministic_algorithm(true));
  if (shape.has_dropout)
    attributes.set_dropout(add_mask(plan, shape), add_scalar(plan, kKeptFactorId),
                           add_scalar(plan, kKeptShareId));
  const auto [query, key, value] = plan.sdpa_backward(input(kQuery), input(kKey), input(kValue), input(kOut),
                                                      input(kOutGradient), input(kStatistics), attributes);
  output(query, kQueryGradient);
  output(key, kKeyGradient);
  output(value, kValueGradient);
}

// A sequence's queries are its last tokens, so the causal mask starts from the bottom right. A single query
// with no window needs no such mask, and cuDNN then has a kernel for it.
void describe(graph::Graph& plan, const PagedShape& shape) {
  const auto input = [&](int64_t id, const LibraryLayout& layout) {
    graph::Tensor_attributes node;
    return plan.tensor(lay_out(node, id, layout));
  };
  const auto make_ragged = [&](const Node& node, Role role) {
    node->set_ragged_offset(add_vector(plan, offsets_id(role), shape.batch + 1, DataType_t::INT64));
  };
  const auto table = [&](int64_t id) {
    Node node = input(id, shape.table_layout());
    node->set_data_type(DataType_t::INT32);
    return node;
  };
  graph::SDPA_attributes attributes;
  attributes.set_name("paged attention")
      .set_generate_stats(false)
      .set_attn_scale(shape.rules.scale_for(shape.head_size))
      .set_causal_mask_bottom_right(shape.queries > 1 || shape.rules.window > 0)
      .set_padding_mask(true)
      .set_seq_len_q(add_vector(plan, kLengthsId, shape.batch, DataType_t::INT32))
      .set_seq_len_kv(add_vector(plan, kKeyCountsId, shape.batch, DataType_t::INT32))
      .set_paged_attention_k_table(table(kKeyTableId))
      .set_paged_attention_v_table(table(kValueTableId))
      .set_paged_attention_max_seq_len_kv(static_cast<int>(shape.keys));
  if (shape.rules.window > 0) attributes.set_sliding_window_length(static_cast<int>(shape.rules.window));
  if (shape.has_sinks) {
    const Node sinks = input(kSinksId, {{1, shape.heads, 1, 1}, {shape.heads, 1, 1, 1}});
    sinks->set_data_type(DataType_t::FLOAT).set_alignment(sizeof(float));
    attributes.set_sink_token(sinks);
  }
  const Node query = input(tensor_id(kQuery), shape.query_layout());
  make_ragged(query, kQuery);
  const Node out = plan.sdpa(query, input(tensor_id(kKey), shape.page_layout()),
                             input(tensor_id(kValue), shape.page_layout()), attributes)[0];
  lay_out(out->set_output(true), tensor_id(kOut), shape.query_layout());
  make_ragged(out, kOut);
}

// Without a handle, the graph must have a description of its GPU.
template <class Shape>
FusedPlan build(graph::Graph& plan, const Shape& shape, cudnnHandle_t handle) {
  plan.set_io_data_type(shape.dtype == DType::BFloat16 ? DataType_t::BFLOAT16 : DataType_t::HALF)
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  try {
    describe(plan, shape);
    const std::vector modes{cudnn_frontend::HeurMode_t::A};
    auto status = handle != nullptr ? plan.build(handle, modes) : plan.build(modes);
    return status.is_bad() ? FusedPlan{"cuDNN says: " + status.get_message()}
                           : FusedPlan{"", plan.get_workspace_size()};
  } catch (const std::exception& error) {
    return {fmt::format("cuDNN says: {}", error.what())};
  }
}

class Cudnn final : public FusedAttention {
 public:
  explicit Cudnn(Queue& queue) : queue_(queue) {}
  ~Cudnn() override {
    plans_.clear();
    if (handle_ != nullptr) cudnnDestroy(handle_);
  }

  FusedPlan plan(const FusedShape& shape) override { return plan_once(shape); }
  FusedPlan plan(const PagedShape& shape) override { return plan_once(shape); }

  void run(const FusedCall& call) override {
    Addresses addresses;
    for (int role = 0; role < call.shape.roles(); ++role) {
      addresses[tensor_id(role)] = call.tensors[role];
      if (call.shape.is_ragged) addresses[offsets_id(role)] = call.offsets[role];
    }
    if (call.shape.is_ragged) addresses[kLengthsId] = call.lengths;
    float kept_share = call.kept_share, kept_factor = 1 / kept_share;
    if (call.shape.has_dropout) addresses.insert({{kMaskId, call.mask}, {kKeptFactorId, &kept_factor}});
    if (call.shape.has_dropout && call.shape.is_backward) addresses[kKeptShareId] = &kept_share;
    execute(call.shape, addresses, call.workspace);
  }

  void run(const PagedCall& call) override {
    const PagedCall::Sequences& sequences = call.sequences;
    Addresses addresses{{tensor_id(kQuery), call.query},      {offsets_id(kQuery), sequences.offsets},
                        {tensor_id(kOut), call.out},          {offsets_id(kOut), sequences.offsets},
                        {tensor_id(kKey), call.keys},         {kKeyTableId, sequences.table},
                        {tensor_id(kValue), call.values},     {kValueTableId, sequences.table},
                        {kLengthsId, sequences.query_counts}, {kKeyCountsId, sequences.key_counts}};
    if (call.shape.has_sinks) addresses[kSinksId] = call.sinks;
    execute(call.shape, addresses, call.workspace);
  }

 private:
  using Addresses = std::unordered_map<int64_t, void*>;
  using AnyShape = std::variant<FusedShape, PagedShape>;
  struct Built {
    graph::Graph graph;
    FusedPlan outcome;
  };

  template <class Shape>
  FusedPlan plan_once(const Shape& shape) {
    if (handle_ == nullptr) {
      if (const cudnnStatus_t status = cudnnCreate(&handle_); status != CUDNN_STATUS_SUCCESS) {
        handle_ = nullptr;
        return {fmt::format("cudnnCreate reports {}", cudnnGetErrorString(status))};
      }
      if (cudnnSetStream(handle_, queue_.stream()) != CUDNN_STATUS_SUCCESS)
        fail("cuDNN does not take the stream");
    }
    const auto [entry, is_new] = plans_.try_emplace(shape);
    if (is_new) entry->second.outcome = build(entry->second.graph, shape, handle_);
    return entry->second.outcome;
  }

  void execute(const AnyShape& shape, Addresses& addresses, void* workspace) {
    if (auto status = plans_.at(shape).graph.execute(handle_, addresses, workspace); status.is_bad())
      fail("cuDNN's attention reports: {}", status.get_message());
  }

  Queue& queue_;
  cudnnHandle_t handle_ = nullptr;
  std::map<AnyShape, Built> plans_;
};

}  // namespace

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue) { return std::make_unique<Cudnn>(queue); }

FusedPlan plan_for_described_gpu(const std::variant<FusedShape, PagedShape>& shape,
                                 const std::string& device_json, int sm_version) {
  const auto device = std::make_shared<cudnn_frontend::DeviceProperties>();
  if (auto status = device->deserialize({device_json.begin(), device_json.end()}); status.is_bad())
    fail("cuDNN does not take the GPU's description: {}", status.get_message());
  graph::Graph plan;
  plan.set_device_properties(device).set_sm_version(sm_version);
  return std::visit([&](const auto& either) { return build(plan, either, nullptr); }, shape);
}

}  // namespace braid::cuda

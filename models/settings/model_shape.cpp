#include "models/settings/model_shape.h"

#include <algorithm>

#include "megatron_core/support/text.h"
#include "parallel/layout.h"

namespace braid {

using config::conflict;

namespace {

int64_t narrowest_mlp(const ModelShape& shape) {
  int64_t narrowest = shape.ffn_size;
  for (const int64_t size : {shape.expert_size, shape.shared_expert_size}) {
    if (size > 0) narrowest = std::min(narrowest, size);
  }
  return narrowest;
}

}  // namespace

void ModelShape::declare_sizes(const config::Section& model) {
  const auto size = [&](const char* name, int64_t& field, const char* help) -> config::Key& {
    return model.key(name, field, help).on_resume(config::OnResume::SameModel).at_least(1).below(kSizeLimit);
  };
  size("num_layers", layers, "Transformer layers.").below(kCountLimit);
  size("hidden_size", hidden_size, "Width of the residual stream.");
  size("num_attention_heads", heads, "Query heads.").below(kCountLimit);
  size("num_query_groups", key_heads, "Key and value heads. Default: one for each query head.").derived();
  size("kv_channels", head_size, "Width of a head. Default: hidden_size / num_attention_heads.").derived();
  size("ffn_hidden_size", ffn_size, "Width of the MLP. Default: 4 x hidden_size.").derived();
  size("override_vocab_size", vocabulary_size, "Rows of the embedding. Default: the tokenizer's size.")
      .derived();
  size("max_position_embeddings", max_positions, "The longest sequence. Default: encoder_seq_length.")
      .derived();
}

void ModelShape::resolve_sizes(int64_t sequence_length, int64_t tokenizer_size) {
  if (head_size == 0 && hidden_size % heads != 0) {
    conflict({"model.hidden_size", "model.num_attention_heads"},
             "{} heads do not divide a hidden size of {}; use {} heads, or set model.kv_channels", heads,
             hidden_size, list_divisors(hidden_size));
  }
  const auto derive = [](int64_t& size, int64_t value) { size = size == 0 ? value : size; };
  derive(head_size, hidden_size / heads);
  derive(key_heads, heads);
  derive(ffn_size, 4 * hidden_size);
  derive(vocabulary_size, tokenizer_size);
  derive(max_positions, sequence_length);

  if (heads % key_heads != 0) {
    conflict({"model.num_attention_heads", "model.num_query_groups"},
             "{} query groups do not divide {} heads; the valid numbers are {}", key_heads, heads,
             list_divisors(heads));
  }
  if (vocabulary_size < tokenizer_size) {
    conflict({"model.override_vocab_size"}, "a vocabulary of {} cannot hold the tokenizer's {} tokens",
             vocabulary_size, tokenizer_size);
  }
}

int64_t ModelShape::narrowest_split() const {
  return std::min({narrowest_mlp(*this), vocabulary_size, key_heads * head_size});
}

void ModelShape::check_layout(const Layout& layout) const {
  const int tensor_size = layout.tensor_size, pipeline_size = layout.pipeline_size, chunks = layout.chunks();
  if (largest_tensor_size % tensor_size != 0) {
    conflict({"model.tensor_model_parallel_size", "model.num_attention_heads", "model.num_query_groups"},
             "{} tensor ranks cannot share the model's heads equally; the valid tensor sizes are {}",
             tensor_size, list_divisors(largest_tensor_size));
  }
  if (const int64_t heads_left = largest_tensor_size / tensor_size; heads_left % layout.context_size != 0) {
    conflict({"model.context_parallel_size", "model.tensor_model_parallel_size", "model.num_attention_heads"},
             "{} context ranks cannot share a tensor rank's heads equally; beside {} the valid context sizes "
             "are {}",
             layout.context_size, count_of(tensor_size, "tensor rank"), list_divisors(heads_left));
  }
  if (layout.expert_size > 1 && experts == 0) {
    conflict({"model.expert_model_parallel_size", "model.num_moe_experts"},
             "the model has no experts for {} ranks to divide", layout.expert_size);
  }
  if (experts % layout.expert_size != 0) {
    conflict({"model.expert_model_parallel_size", "model.num_moe_experts"},
             "{} ranks cannot share {} experts equally; the valid expert sizes are {}", layout.expert_size,
             experts, list_divisors(experts));
  }
  if (narrowest_split() < tensor_size) {
    conflict({"model.tensor_model_parallel_size", "model.ffn_hidden_size", "model.override_vocab_size"},
             "{} tensor ranks cannot each have a part of an MLP of {}, a vocabulary of {} and keys of {}",
             tensor_size, narrowest_mlp(*this), vocabulary_size, key_heads * head_size);
  }
  if (layers < pipeline_size) {
    conflict({"model.pipeline_model_parallel_size", "model.num_layers"},
             "{} pipeline stages are more than the model's {}; use {} stages at most", pipeline_size,
             count_of(layers, "layer"), layers);
  }
  if (most_chunks(pipeline_size) < chunks) {
    conflict({"model.virtual_pipeline_model_parallel_size", "model.pipeline_model_parallel_size",
              "model.num_layers"},
             "{} stages of {} chunks each are more than the model's {}, with its embeddings and its output "
             "layer; use {} chunks at most",
             pipeline_size, chunks, count_of(layers, "layer"), most_chunks(pipeline_size));
  }
}

}  // namespace braid

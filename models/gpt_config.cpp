#include "models/gpt_config.h"

#include "megatron_core/support/text.h"
#include "parallel/pipeline/partition.h"

namespace braid {

using config::conflict;

void GptShape::declare(const config::Section& model) {
  const auto size = [&](const char* name, int64_t& field, const char* help) -> config::Key& {
    return model.key(name, field, help).at_least(1).below(kSizeLimit);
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

  model.choice("normalization", norm, {{"layernorm", NormKind::Layer}, {"rmsnorm", NormKind::RootMeanSquare}},
               "The kind of every norm.");
  model.key("layernorm_epsilon", norm_epsilon, "Added to the variance in every norm.").at_least(1e-30);
  model.key("qk_layernorm", qk_norm, "Normalize each query and key head.");
  model.choice("activation", activation,
               {{"gelu", {ActivationKind::Gelu, false}},
                {"openai_gelu", {ActivationKind::GeluTanh, false}},
                {"swiglu", {ActivationKind::Silu, true}},
                {"fast-swiglu", {ActivationKind::Silu, true}},
                {"geglu", {ActivationKind::Gelu, true}},
                {"fast-geglu", {ActivationKind::Gelu, true}},
                {"openai_geglu", {ActivationKind::GeluTanh, true}},
                {"silu", {ActivationKind::Silu, false}}},
               "The MLP's activation. gelu is the exact form, and openai_gelu GPT-2's tanh form.");
  model.key("openai_gelu", openai_gelu, "Turn activation gelu into openai_gelu.");
  model.choice("position_embedding_type", positions,
               {{"learned_absolute", PositionKind::Learned}, {"rope", PositionKind::Rotary}},
               "How the model knows positions.");
  model.key("rotary_base", rotary.base, "RoPE's base, theta.").at_least(1);
  model.key("rotary_percentage", rotary.percentage, "The fraction of each head that RoPE turns.").at_least(0);
  model
      .key("seq_len_interpolation_factor", rotary.linear_factor,
           "Linear RoPE scaling: positions are divided by this.")
      .at_least(1e-3)
      .below(1e6);
  model.key("scale_positional_embedding", rotary.llama3.on,
            "Llama 3's RoPE scaling, with the next four keys.");
  model.key("scale_factor", rotary.llama3.factor, "How much the long waves are slowed.").at_least(1e-3);
  model
      .key("low_freq_factor", rotary.llama3.low_frequency_factor,
           "Waves with fewer turns in the old context are slowed fully.")
      .at_least(0);
  model
      .key("high_freq_factor", rotary.llama3.high_frequency_factor,
           "Waves with more turns in it are left alone.")
      .at_least(0);
  size("old_context_len", rotary.llama3.original_length, "That context's length.");
  model.key("share_embeddings_and_output_weights", tied_output, "Use the embedding as the output layer.");
  model.key("bias", bias, "Biases in linear layers and LayerNorms.");
  model.key("qkv_bias", qkv_bias, "Biases on the Q, K and V projections. Default: as bias.");
  model.key("mlp_bias", mlp_bias, "Biases in the MLP. Default: as bias.");
}

void GptConfig::declare(const config::Section& model) {
  GptShape::declare(model);
  const auto dropout = [&](const char* name, float& field, const char* help) {
    model.key(name, field, help).at_least(0).below(1);
  };
  dropout("hidden_dropout", hidden_dropout,
          "Dropout on the embeddings, and on each branch before its residual sum.");
  dropout("attention_dropout", attention_dropout, "Dropout on attention probabilities.");
  dropout("ffn_dropout", ffn_dropout, "Dropout after the MLP's activation.");
  model.key("init_method_std", init_deviation, "Standard deviation of new weights.").at_least(0);
  model.key("use_scaled_init_method", scaled_init,
            "Divide that by sqrt(2 num_layers) for each layer's two output projections.");
}

void GptShape::resolve(int64_t sequence_length, int64_t tokenizer_size) {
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
  if (openai_gelu && activation == ActivationChoice{}) activation.kind = ActivationKind::GeluTanh;

  if (heads % key_heads != 0) {
    conflict({"model.num_attention_heads", "model.num_query_groups"},
             "{} query groups do not divide {} heads; the valid numbers are {}", key_heads, heads,
             list_divisors(heads));
  }
  if (vocabulary_size < tokenizer_size) {
    conflict({"model.override_vocab_size"}, "a vocabulary of {} cannot hold the tokenizer's {} tokens",
             vocabulary_size, tokenizer_size);
  }
  if (rotary.llama3.on && rotary.llama3.high_frequency_factor <= rotary.llama3.low_frequency_factor) {
    conflict({"model.low_freq_factor", "model.high_freq_factor"},
             "high_freq_factor must be above low_freq_factor");
  }
  if (positions == PositionKind::Rotary &&
      (rotary.percentage > 1 || rotary_width() < 2 || rotary_width() % 2 != 0)) {
    conflict({"model.rotary_percentage", "model.kv_channels"},
             "RoPE turns pairs of features, so it cannot turn {} of a head's {}", rotary_width(), head_size);
  }
}

void GptShape::check_layout(int tensor_size, int pipeline_size, int chunks) const {
  if (key_heads % tensor_size != 0) {
    conflict({"model.tensor_model_parallel_size", "model.num_attention_heads", "model.num_query_groups"},
             "{} tensor ranks cannot share {} key and value heads equally; the valid tensor sizes are {}",
             tensor_size, key_heads, list_divisors(key_heads));
  }
  if (std::min(ffn_size, vocabulary_size) < tensor_size) {
    conflict({"model.tensor_model_parallel_size", "model.ffn_hidden_size", "model.override_vocab_size"},
             "{} tensor ranks cannot each have a part of an MLP of {} and a vocabulary of {}", tensor_size,
             ffn_size, vocabulary_size);
  }
  if (layers < pipeline_size) {
    conflict({"model.pipeline_model_parallel_size", "model.num_layers"},
             "{} pipeline stages are more than the model's {}; use {} stages at most", pipeline_size,
             count_of(layers, "layer"), layers);
  }
  if (layers / pipeline_size < chunks) {
    conflict({"model.virtual_pipeline_model_parallel_size", "model.pipeline_model_parallel_size",
              "model.num_layers"},
             "{} stages of {} chunks each are more than the model's {}; use {} chunks at most", pipeline_size,
             chunks, count_of(layers, "layer"), layers / pipeline_size);
  }
}

int64_t GptShape::longest_sequence() const {
  const double stretch = positions == PositionKind::Rotary ? std::max(1.0, rotary.linear_factor) : 1;
  return static_cast<int64_t>(static_cast<double>(max_positions) * stretch);
}

std::vector<Range> GptShape::stage_layers(int stages, int64_t sequence_length) const {
  const auto width = static_cast<double>(hidden_size);
  const double projections = width * static_cast<double>(2 * (heads + key_heads) * head_size);
  const double mlp = width * static_cast<double>((activation.gated ? 3 : 2) * ffn_size);
  const double scores = static_cast<double>(heads * head_size) * static_cast<double>(sequence_length);
  return partition_layers(layers, stages,
                          width * static_cast<double>(vocabulary_size) / (projections + mlp + scores));
}

}  // namespace braid

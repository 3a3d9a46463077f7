#include "models/hf/tensor_map.h"

#include <array>

#include "megatron_core/support/text.h"
#include "models/blocks/gpt_model.h"

namespace braid::hf {
namespace {

struct Renaming {
  std::string_view from, to;
};

constexpr auto kGpt2Names = std::to_array<Renaming>({{"model.embed_tokens", "transformer.wte"},
                                                     {"model.embed_positions", "transformer.wpe"},
                                                     {"model.norm", "transformer.ln_f"},
                                                     {"model.layers", "transformer.h"},
                                                     {"input_layernorm", "ln_1"},
                                                     {"post_attention_layernorm", "ln_2"},
                                                     {"self_attn.q_proj", "attn.c_attn"},
                                                     {"self_attn.k_proj", "attn.c_attn"},
                                                     {"self_attn.v_proj", "attn.c_attn"},
                                                     {"self_attn.o_proj", "attn.c_proj"},
                                                     {"mlp.up_proj", "mlp.c_fc"},
                                                     {"mlp.down_proj", "mlp.c_proj"}});

std::string gpt2_name(std::string name) {
  for (const auto& [from, to] : kGpt2Names) name = replace_all(name, from, to);
  return name;
}

}  // namespace

Block StoredPlace::block_of(const Piece& piece) const {
  const Range rows = piece.rows.shifted(first_row);
  return transposed ? Block{piece.columns, rows} : Block{rows, piece.columns};
}

TensorMap::TensorMap(const StoredModel& model) : TensorMap(logical_tensors(model.config), model.family) {}

// Logical tensors with one stored name are stacked in the model's order.
TensorMap::TensorMap(const std::vector<LogicalTensor>& tensors, Family family) {
  const bool is_gpt2 = family == Family::Gpt2;
  std::map<std::string, int64_t> stacked_rows;
  for (const LogicalTensor& tensor : tensors) {
    const std::string name = is_gpt2 ? gpt2_name(tensor.name) : tensor.name;
    const bool transposed = is_gpt2 && tensor.name.ends_with("_proj.weight");
    int64_t& rows = stacked_rows[name];
    places[tensor.name] = {name, rows, transposed};
    rows += tensor.rows;
    shapes[name] = tensor.is_vector ? std::vector{rows}
                   : transposed     ? std::vector{tensor.columns, rows}
                                    : std::vector{rows, tensor.columns};
  }
}

void transpose(std::span<const float> from, int64_t rows, std::span<float> to) {
  constexpr int64_t kBand = 16;  // a cache line of each output row at a time
  const int64_t columns = std::ssize(from) / rows;
  for (int64_t first = 0; first < rows; first += kBand) {
    const Range band = block_at(first, kBand, rows);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = band.begin; row < band.end; ++row)
        to[column * rows + row] = from[row * columns + column];
    }
  }
}

}  // namespace braid::hf

// A model that braid lacks: in each block, attention and the MLP stand side by side behind one norm, as in
// GPT-J. The code has only a forward pass, and ignores pipeline stages and data ranks.
#include "megatron_core/autograd/ops.h"
#include "models/own_model.h"
#include "parallel/layers/dropout.h"
#include "parallel/layers/embedding.h"
#include "parallel/layers/linear.h"
#include "parallel/layers/norm.h"
#include "parallel/layers/output_loss.h"
#include "tools/program.h"

namespace {

using namespace braid;

// The shapes of the model's layers. Each tensor's name must be unique: the name seeds the tensor's initial
// weights, and is its key in files.
struct Shapes : ModelSettings {
  NormShape norm(const std::string& name) const {
    return {.name = name, .width = hidden_size, .epsilon = 1e-5F};
  }
  // Adapters find the linear layers that they target by `roles`.
  LinearShape linear(int64_t inputs, std::vector<Segment> outputs, std::vector<LinearRole> roles) const {
    return {.outputs = std::move(outputs),
            .inputs = inputs,
            .deviation = init_deviation,
            .roles = std::move(roles)};
  }
  TableShape positions() const { return {"positions.weight", max_positions, hidden_size, init_deviation}; }
  // The token embedding. The output layer is tied to this table.
  TableShape tokens() const {
    return {"tokens.weight", vocabulary_size, hidden_size, init_deviation, "tokens"};
  }
};

class Embeddings final : public Module {
 public:
  Embeddings(const Shapes& shapes, const RankGroups& groups)
      : tokens_(add_child<VocabParallelEmbedding>(shapes.tokens(), groups)),
        positions_(add_child<PositionEmbedding>(shapes.positions(), groups)) {}

  Variable forward(Pass& pass, const Variable& input) override {
    const Variable tokens = tokens_(pass, input);
    return ops::add(pass, tokens, positions_(pass, input));
  }

 private:
  Child& tokens_;
  Child& positions_;
};

class Block final : public Module {
 public:
  Block(const std::string& name, const Shapes& shapes, const RankGroups& groups) {
    using enum LinearRole;
    const int64_t width = shapes.hidden_size;
    const int64_t queries = shapes.heads * shapes.head_size;
    const int64_t keys = shapes.key_heads * shapes.head_size;
    const int64_t ranks = groups.tensor_share().count;
    heads_ = {shapes.heads / ranks, shapes.key_heads / ranks, shapes.head_size};

    norm_ = &add_child<Norm>(shapes.norm(name + ".norm"), groups);
    qkv_ = &add_child<ColumnParallelLinear>(
        shapes.linear(width, {{name + ".q", queries}, {name + ".k", keys}, {name + ".v", keys}},
                      {Query, Key, Value}),
        groups);
    out_ = &add_child<RowParallelLinear>(shapes.linear(queries, {{name + ".out", width}}, {AttentionOutput}),
                                         groups);
    up_ = &add_child<ColumnParallelLinear>(shapes.linear(width, {{name + ".up", shapes.ffn_size}}, {Up}),
                                           groups);
    down_ = &add_child<RowParallelLinear>(shapes.linear(shapes.ffn_size, {{name + ".down", width}}, {Down}),
                                          groups);
    dropout_ =
        &add_child<Dropout>(DropoutSite{name, static_cast<float>(shapes.options.at("dropout"))}, groups);
  }

  // Between a column-parallel layer and the next row-parallel one, a rank has its own heads or features.
  Variable forward(Pass& pass, const Variable& input) override {
    const Variable normalized = (*norm_)(pass, input);
    const Variable attended = (*out_)(pass, ops::attention(pass, (*qkv_)(pass, normalized), heads_, {}));
    const Variable mixed =
        (*down_)(pass, ops::activation(pass, (*up_)(pass, normalized), ActivationKind::Gelu, false));
    return ops::add(pass, input, (*dropout_)(pass, ops::add(pass, attended, mixed)));
  }

 private:
  ops::HeadLayout heads_;
  Child *norm_, *qkv_, *out_, *up_, *down_, *dropout_;
};

class Head final : public Module {
 public:
  Head(const Shapes& shapes, Parameter* tied, const RankGroups& groups)
      : norm_(add_child<Norm>(shapes.norm("norm"), groups)),
        loss_(add_child<OutputLoss>(
            "output",
            tied != nullptr ? *tied : add_parameter(vocabulary_table(shapes.tokens()), groups.tensor_share()),
            groups)) {}

  Variable forward(Pass& pass, const Variable& input) override { return loss_(pass, norm_(pass, input)); }

 private:
  Child& norm_;
  Child& loss_;
};

class ParallelBlocks final : public Architecture {
 public:
  ParallelBlocks(const ModelSettings& settings, const RankGroups& groups)
      : shapes_{settings}, groups_(groups) {}

  std::unique_ptr<Module> embeddings() override { return std::make_unique<Embeddings>(shapes_, groups_); }
  std::unique_ptr<Module> layer(int64_t index) override {
    return std::make_unique<Block>("blocks." + std::to_string(index), shapes_, groups_);
  }
  std::unique_ptr<Module> head(Parameter* tied) override {
    return std::make_unique<Head>(shapes_, tied, groups_);
  }

 private:
  Shapes shapes_;
  const RankGroups& groups_;
};

}  // namespace

int main(int argc, char** argv) {
  const OwnModel model{.name = "parallel_blocks",
                       .options = {{"dropout", 0}},
                       .make = [](const ModelSettings& settings, const RankGroups& groups) {
                         return std::make_unique<ParallelBlocks>(settings, groups);
                       }};
  return run_program(argc, argv, &model);
}

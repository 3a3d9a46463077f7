#include "models/peft/token_rows.h"

#include <unordered_map>

#include "megatron_core/autograd/exact.h"
#include "megatron_core/module/unit.h"
#include "parallel/layers/embedding.h"

namespace braid::peft {
namespace {

// Before the frozen table is used, the trained rows are written over its own, whose values nothing needs. The
// module inside then computes all but the rows' gradient as it always does. Each tensor rank adds a term of
// that gradient.
class WithTokenRows : public Wrapper {
 public:
  // `rows` is null unless an earlier module of the stage has the parameter already.
  WithTokenRows(std::unique_ptr<Module> inner, Parameter& table, const TokenRows& trained, Parameter*& rows,
                const RankGroups& groups)
      : Wrapper(std::move(inner)),
        tokens_(trained.tokens),
        held_(table.pieces().front().rows),
        groups_(groups),
        rows_(rows != nullptr ? rows
                              : (rows = &add_parameter(spec_of(trained, table), groups.tensor_share()))),
        table_(table) {
    table.expect_writes();
  }

  Variable forward(Pass& pass, const Variable& input) final {
    write_rows(pass);
    const Variable output = inner_(pass, input);
    return pass.result(output.value, {output.gradient}, {rows_},
                       [this, &pass, saved = input.save(), inner = output.gradient](const Tensor& gradient) {
                         pass.tape().hand_over({rows_}, [this, &pass, saved, gradient] {
                           add_gradient(pass, saved(), gradient, *gradient_of(rows_));
                         });
                         inner.add(pass.device(), gradient);
                       });
  }

 protected:
  virtual void add_gradient(Pass& pass, const Tensor& input, const Tensor& gradient,
                            const Tensor& sums) const = 0;

  std::vector<int64_t> tokens_;
  Range held_;  // the tokens of this rank's share of the table
  const RankGroups& groups_;
  Parameter* rows_;

 private:
  static ParameterSpec spec_of(const TokenRows& trained, const Parameter& table) {
    const LogicalTensor own = trained.own();
    return {.segments = {{own.name, own.rows}},
            .columns = own.columns,
            .partial_gradient = true,
            .tie_group = table.spec().tie_group,
            .read_in_backward = false,
            .in_region = true};
  }

  void write_rows(Pass& pass) const {
    const Lease table(table_, ParameterStore::Part::Weight), rows(*rows_, ParameterStore::Part::Weight);
    for (int64_t first = 0, end = 1; first < std::ssize(tokens_); first = end++) {
      while (end < std::ssize(tokens_) && tokens_[end] == tokens_[end - 1] + 1) ++end;
      const Range run = overlap({tokens_[first], tokens_[end - 1] + 1}, held_);
      if (run.size() > 0)
        pass.run(kernel::Copy{.in = rows->slice_rows(run.shifted(first - tokens_[first])),
                              .out = table->slice_rows(run.shifted(-held_.begin))});
    }
  }

  const Parameter& table_;
};

class EmbeddingWithRows final : public WithTokenRows {
 public:
  EmbeddingWithRows(std::unique_ptr<Module> inner, VocabParallelEmbedding& embedding,
                    const TokenRows& trained, Parameter*& rows, const RankGroups& groups)
      : WithTokenRows(std::move(inner), *embedding.parameters().front(), trained, rows, groups),
        scale_(embedding.scale()) {
    for (int32_t row = 0; row < std::ssize(tokens_); ++row) row_of_[tokens_[row]] = row;
  }

 private:
  // Without sequence parallelism every tensor rank has all of the gradient's rows, and takes its own tokens.
  void add_gradient(Pass& pass, const Tensor& /*input*/, const Tensor& gradient,
                    const Tensor& sums) const override {
    const std::vector<int32_t>& ids = pass.host_batch().ids;
    std::vector<int32_t> rows;
    for (const int32_t id :
         std::span(ids).subspan(groups_.resident_rows(std::ssize(ids)).begin, gradient.rows())) {
      const bool is_own = row_of_.contains(id) && (groups_.sequence_parallel() || held_.contains(id));
      rows.push_back(is_own ? row_of_.at(id) : -1);
    }
    const Tensor scaled = pass.device().empty_like(gradient);
    pass.run(kernel::Copy{.in = gradient, .out = scaled, .scale = rounded_to(gradient.dtype(), scale_)});
    pass.run(kernel::ScatterRows{.rows = scaled,
                                 .indices = pass.device().upload(rows),
                                 .table = sums,
                                 .grid = exact::weight_gradient_grid(pass)});
  }

  float scale_;
  std::unordered_map<int64_t, int32_t> row_of_;
};

class OutputLayerWithRows final : public WithTokenRows {
 public:
  using WithTokenRows::WithTokenRows;

 private:
  void add_gradient(Pass& pass, const Tensor& input, const Tensor& gradient,
                    const Tensor& sums) const override {
    std::vector<int32_t> columns;
    columns.reserve(tokens_.size());
    for (const int64_t token : tokens_)
      columns.push_back(held_.contains(token) ? static_cast<int32_t>(token - held_.begin) : -1);
    const Tensor of_tokens = pass.empty(gradient.rows(), std::ssize(tokens_));
    pass.run(
        kernel::GatherBlocks{.in = gradient, .sources = pass.device().upload(columns), .out = of_tokens});
    const kernel::Gemm product{
        .a = of_tokens, .b = input, .out = sums, .transpose_a = true, .accumulate = true};
    if (pass.is_exact()) return exact::sum_over_tokens(pass, product, *rows_, pass.host_batch());
    pass.run(product);
  }
};

}  // namespace

void TokenRows::attach(Module& stage, const RankGroups& groups) const {
  Parameter* rows = nullptr;
  for (const auto& [slot, embedding] : stage.slots_of<VocabParallelEmbedding>()) {
    if (embedding->parameters().front()->name() == table.name)
      slot->wrap<EmbeddingWithRows>(*embedding, *this, rows, groups);
  }
  if (!stage.post_process()) return;
  Unit& head = *stage.slots_of<Unit>().back().second;
  for (const auto& [slot, layer] : head.slots_of<LinearShard>()) {
    if (layer->weights().weight->name() != table.name) continue;
    if (rows != nullptr) head.borrow(*rows);
    slot->wrap<OutputLayerWithRows>(*layer->weights().weight, *this, rows, groups);
  }
}

void TokenRows::initialize(const WeightSource& base, HostTensors& fresh) const {
  if (!fresh.contains(own().name)) return;
  for (int64_t row = 0; row < std::ssize(tokens); ++row)
    base.read({}, {table.name, {tokens[row], tokens[row] + 1}, {0, table.columns}},
              fresh.values(own().name).subspan(row * table.columns, table.columns));
}

void TokenRows::merge(const HostTensors& values, const Piece& rows, std::span<float> merged) const {
  if (rows.name != table.name) return;
  for (int64_t row = 0; row < std::ssize(tokens); ++row) {
    if (rows.rows.contains(tokens[row]))
      values.read({}, {own().name, {row, row + 1}, rows.columns},
                  merged.subspan((tokens[row] - rows.rows.begin) * table.columns, table.columns));
  }
}

}  // namespace braid::peft

// The token and position embeddings. Both look up the pass's batch, and ignore their `input`.
#pragma once

#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

struct TableShape {
  std::string name;
  int64_t rows = 0;
  int64_t width = 0;
  float deviation = 0;
  std::string tie_group;
  float scale =
      1;  // on the rows that a VocabParallelEmbedding looks up, after it is rounded to the pass's type
  bool may_be_sparse = true;  // a model can have only one table with sparse gradients
};

// The spec of a table with one row for each token, divided by token over the tensor ranks.
ParameterSpec vocabulary_table(const TableShape& shape);

class VocabParallelEmbedding final : public Module {
 public:
  VocabParallelEmbedding(const TableShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override;

  float scale() const { return scale_; }

 private:
  const RankGroups& groups_;
  Parameter& table_;
  float scale_;
};

// Every tensor rank holds the whole position table, and looks up only its resident rows.
class PositionEmbedding final : public Module {
 public:
  PositionEmbedding(const TableShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  const RankGroups& groups_;
  Parameter& table_;
};

}  // namespace braid

#include <cmath>

#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {

// A row is expanded from the start of the word in which its first column lies.
void run(Team& team, const kernel::ExpandNf4& op) {
  const Nf4Part& part = op.part;
  const auto* words = op.words.row<uint32_t>(0);
  const int64_t origin = op.first_column / Nf4Part::kCodesInWord * Nf4Part::kCodesInWord;
  const int64_t end = op.first_column + op.out.columns();
  const int64_t code_words = ceil_div(end - origin, Nf4Part::kCodesInWord);
  Loop rows = rows_of(op.out, 1);
  rows.buffer_size = code_words * Nf4Part::kCodesInWord;
  team.for_each(rows, [&](const Worker& worker, int64_t index) {
    const int64_t row = op.first_row + index;
    float* values = worker.buffer(0);
    worker.kernels.look_up_codes(words + part.codes_at(row) + origin / Nf4Part::kCodesInWord,
                                 op.words.row<float>(0), values, code_words);
    for (int64_t column = op.first_column; column < end;) {
      const int64_t count =
          std::min(Nf4Part::kBlock - part.place_of(row, column) % Nf4Part::kBlock, end - column);
      const auto [value, factor, offset] = part.scale_of(words, row, part.block_of(row, column));
      float* run = values + column - origin;
      worker.kernels.scale(run, std::fma(value, factor, 0.F) + offset, run, count);
      column += count;
    }
    worker.store(values + op.first_column - origin, op.out, index);
  });
}

}  // namespace braid::cpu

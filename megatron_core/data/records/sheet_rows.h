// Recognizes the rows of a spreadsheet that are no records: a title, units, and totals.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace braid {

using Cells = std::vector<std::string>;

bool is_blank(const std::string& cell);
bool is_blank_row(const Cells& row);

// How many of a table's first rows stand above its header. Those are a title or an export's details, with any
// blank rows among them.
size_t rows_above_header(std::span<const Cells> first_rows);

// Whether the row below the header gives the columns' units. `next` is the row after it.
bool is_row_of_units(const Cells& row, const Cells& next);

// Follows the rows of a table, to tell a row of totals from a record that begins with the word "total".
class RunningTotals {
 public:
  // Returns whether the row has totals. Any other row is added to the sums.
  bool take(const Cells& row);

 private:
  struct Column {
    double sum = 0, subtotal = 0;
    bool has_text = false;
  };

  bool are_totals(const Cells& row) const;

  std::vector<Column> columns_;
  size_t rows_ = 0;
};

}  // namespace braid

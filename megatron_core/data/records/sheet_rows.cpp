#include "megatron_core/data/records/sheet_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

int64_t filled_cells(const Cells& row) { return std::ssize(row) - std::ranges::count_if(row, is_blank); }

// A number as a spreadsheet shows it: 12.5, $1,200 or 40%.
std::optional<double> shown_number(const std::string& cell) {
  constexpr size_t kLongestNumber = 40;
  if (cell.size() > kLongestNumber || cell.find_first_of("0123456789") == std::string::npos)
    return std::nullopt;
  std::string digits = cell;
  for (const char* sign : {",", " ", "%", "$", "€", "£", "¥"}) digits = replace_all(digits, sign, "");
  return parse_number(digits);
}

bool is_like_field_name(const std::string& cell) {
  return trim(cell).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

bool is_word_for_total(const std::string& cell) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"total", "totals", "subtotal", "sub-total", "grand total", "sum", "average", "summe", "gesamt",
       "totale", "totaal", "合计", "合計", "总计", "Итого"});
  const std::string word = lowercase(trim(std::string_view(cell).substr(0, 40)));
  return std::ranges::count(kWords, word.ends_with(':') ? word.substr(0, word.size() - 1) : word) > 0;
}

// What a row of units has in a column that has none, or a unit that is marked as one.
bool is_marked_as_unit(const std::string& cell) {
  const std::string_view text = trim(cell);
  return text.empty() || text == "-" || (text.starts_with('(') && text.ends_with(')')) ||
         (text.starts_with('[') && text.ends_with(']'));
}

// Whether the rows begin with what may be a header: names that are no sentences, above a row of as many
// cells.
bool begins_table(std::span<const Cells> rows) {
  constexpr size_t kLongestName = 64;
  const auto is_sentence = [](const std::string& cell) {
    return cell.size() > kLongestName || cell.ends_with('.');
  };
  const auto below = std::find_if_not(rows.begin() + 1, rows.end(), is_blank_row);
  return std::ranges::none_of(rows.front(), is_sentence) && below != rows.end() &&
         below->size() == rows.front().size();
}

// A title has one cell, a comment's mark or a blank row below it. The names of groups of columns have gaps
// between them, and stand right above the fields' names.
bool tops_wider_table(const Cells& row, std::span<const Cells> later) {
  const int64_t cells = filled_cells(row);
  const auto header =
      std::ranges::find_if(later, [&](const Cells& other) { return filled_cells(other) > cells; });
  if (header == later.end() || !begins_table({header, later.end()})) return false;
  const bool names_groups = header == later.begin() && row.size() == header->size() &&
                            std::ranges::all_of(*header, is_like_field_name);
  return cells == 1 || row.front().starts_with("# ") || std::any_of(later.begin(), header, is_blank_row) ||
         names_groups;
}

// The header of a table with one column is no wider than its title.
bool tops_one_column(const Cells& row, std::span<const Cells> later) {
  return filled_cells(row) == 1 && row.front().find(' ') != std::string::npos && later.size() > 1 &&
         is_blank_row(later[0]) && filled_cells(later[1]) == 1 && lowercase(later[1].front()) == "text";
}

}  // namespace

bool is_blank(const std::string& cell) { return trim(cell).empty(); }

bool is_blank_row(const Cells& row) { return std::ranges::all_of(row, is_blank); }

// A row above the header begins in the first column, and not with what looks like a field's name. It is a
// comment, or it has fewer cells than a header further down and is set off from it.
size_t rows_above_header(std::span<const Cells> first_rows) {
  for (size_t i = 0; i < first_rows.size(); ++i) {
    const Cells& row = first_rows[i];
    if (is_blank_row(row)) continue;
    if (is_like_field_name(row.front()) || lowercase(row.front()) == "text") return i;
    const std::span<const Cells> later = first_rows.subspan(i + 1);
    const bool is_comment = row.front().starts_with("# ") && filled_cells(row) == 1;
    if (!is_comment && !tops_wider_table(row, later) && !tops_one_column(row, later)) return i;
  }
  return 0;
}

bool is_row_of_units(const Cells& row, const Cells& next) {
  constexpr size_t kLongestUnit = 16;
  bool tops_numbers = false, has_mark = false;
  for (size_t i = 0; i < row.size(); ++i) {
    if (row[i].size() > kLongestUnit || shown_number(row[i])) return false;
    const bool is_over_number = i < next.size() && shown_number(next[i]);
    if (!is_over_number && !is_marked_as_unit(row[i])) return false;
    tops_numbers = tops_numbers || (is_over_number && !is_blank(row[i]));
    has_mark = has_mark || (is_marked_as_unit(row[i]) && i < next.size() && !is_blank(next[i]));
  }
  return tops_numbers && has_mark;
}

// Totals have numbers and at most a label. The numbers are the columns' sums; or, beside a label, a column of
// text is blank.
bool RunningTotals::are_totals(const Cells& row) const {
  bool has_label = false, lacks_text = false, has_sum = false, has_other_number = false;
  for (size_t i = 0; i < row.size(); ++i) {
    const Column& column = columns_[i];
    if (is_blank(row[i])) {
      lacks_text = lacks_text || column.has_text;
    } else if (const auto number = shown_number(row[i])) {
      const auto is = [&](double sum) { return sum != 0 && std::abs(sum - *number) <= 1e-6 * std::abs(sum); };
      (!column.has_text && rows_ > 1 && (is(column.sum) || is(column.subtotal)) ? has_sum
                                                                                : has_other_number) = true;
    } else if (has_label || !is_word_for_total(row[i])) {
      return false;
    } else {
      has_label = true;
    }
  }
  const bool adds_up = has_sum && !has_other_number;
  return has_label ? adds_up || (lacks_text && (has_sum || has_other_number)) : adds_up && lacks_text;
}

bool RunningTotals::take(const Cells& row) {
  columns_.resize(std::max(columns_.size(), row.size()));
  if (are_totals(row)) {
    for (Column& column : columns_) column.subtotal = 0;
    return true;
  }
  ++rows_;
  for (size_t i = 0; i < row.size(); ++i) {
    const std::optional<double> number = shown_number(row[i]);
    columns_[i].sum += number.value_or(0);
    columns_[i].subtotal += number.value_or(0);
    columns_[i].has_text = columns_[i].has_text || (!number && !is_blank(row[i]));
  }
  return false;
}

}  // namespace braid

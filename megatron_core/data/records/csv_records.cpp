#include "megatron_core/data/records/csv_records.h"

#include <csv.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "megatron_core/data/records/sheet_rows.h"
#include "megatron_core/io/json.h"
#include "megatron_core/io/text_reader.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

constexpr size_t kMostColumns = 10'000;

class LineReader {
 public:
  explicit LineReader(std::string path) : reader(std::move(path)) {}

  // The next line, with its line end. Empty only at the end of the file.
  std::string next() {
    peek(0);
    std::string line = std::move(ahead_.front());
    ahead_.pop_front();
    ++count;
    return line;
  }

  // The line that comes after `skipped` others.
  const std::string& peek(size_t skipped) {
    while (ahead_.size() <= skipped) ahead_.push_back(read_line());
    return ahead_[skipped];
  }

  TextReader reader;
  int64_t count = 0;

 private:
  std::string read_line() {
    std::string line;
    while (!line.ends_with('\n')) {
      if (unread_.empty()) unread_ = block_ = reader.next();
      if (unread_.empty()) break;
      const size_t size = std::min(unread_.find('\n'), unread_.size() - 1) + 1;
      line += unread_.substr(0, size);
      unread_.remove_prefix(size);
      if (line.size() > kLongestRecord)
        refuse("{}:{}: the line is longer than {} MB", reader.path(), count + std::ssize(ahead_) + 1,
               kLongestRecord >> 20);
    }
    return line.empty() || line.ends_with('\n') ? line : line + '\n';
  }

  std::string block_;
  std::string_view unread_;
  std::deque<std::string> ahead_;
};

// Removes up to `most` spaces after each delimiter of a row, outside quoted cells.
class Unpadder {
 public:
  Unpadder(char delimiter, size_t most) : delimiter_(delimiter), most_(most) {}

  // Takes the row's lines in order.
  std::string operator()(std::string line) {
    if (most_ == 0) return line;
    size_t kept = 0, removable = 0;
    for (const char letter : line) {
      if (letter == ' ' && removable > 0) {
        --removable;
        continue;
      }
      line[kept++] = letter;
      if (letter == '"' && may_open_) {
        is_quoted_ = !is_quoted_;  // a doubled quote closes the cell, and opens it again
      } else if (!is_quoted_) {
        may_open_ = letter == delimiter_;
      }
      removable = !is_quoted_ && letter == delimiter_ ? most_ : 0;
    }
    line.resize(kept);
    return line;
  }

 private:
  char delimiter_;
  size_t most_;
  bool is_quoted_ = false;
  bool may_open_ = true;  // false within a bare cell, where a quote is text
};

// Parses one row, which may take several lines.
class RowParser : Pinned {
 public:
  explicit RowParser(char delimiter) {
    csv_init(&parser_, CSV_REPALL_NL);
    csv_set_delim(&parser_, static_cast<unsigned char>(delimiter));
    csv_set_space_func(&parser_, [](unsigned char) { return 0; });  // a cell keeps its spaces
    csv_set_blk_size(&parser_, 1 << 16);
  }
  ~RowParser() { csv_free(&parser_); }

  // Returns whether the row has ended.
  bool add(std::string_view line) {
    if (csv_parse(&parser_, line.data(), line.size(), on_cell, on_end, this) != line.size())
      throw std::bad_alloc();
    return ended_;
  }

  Cells cells;

 private:
  static void on_cell(void* bytes, size_t size, void* self) {
    Cells& row = static_cast<RowParser*>(self)->cells;
    if (row.size() <= kMostColumns) row.emplace_back(static_cast<const char*>(bytes), size);
  }
  static void on_end(int /*line_end*/, void* self) { static_cast<RowParser*>(self)->ended_ = true; }

  csv_parser parser_{};
  bool ended_ = false;
};

// Whether `row` is these cells, each either bare or properly quoted. libcsv's strict mode would also refuse
// a quote inside a bare cell, as in 5" nail, and its lenient mode lets a stray quote swallow whole rows.
bool spells_cells(std::string_view row, const Cells& cells) {
  return std::ranges::all_of(cells, [&](const std::string& cell) {
    const std::string written = row.starts_with('"') ? '"' + replace_all(cell, "\"", "\"\"") + '"' : cell;
    const bool matches = row.starts_with(written);
    row.remove_prefix(std::min(row.size(), written.size() + 1));
    return matches;
  });
}

// Whether a cell only begins with a quotation, as in: "Yes," she said. Its writer did not quote cells at all.
bool begins_with_quotation(const std::string& cell) {
  if (!cell.starts_with('"')) return false;
  const std::string rest = replace_all(cell.substr(1), "\"\"", "");
  return rest.find('"') < rest.size() - 1;
}

char delimiter_in(std::string_view header) {
  std::string bare;
  const Cells stretches = split(header, '"');
  for (size_t i = 0; i < stretches.size(); i += 2) bare += stretches[i];
  return std::ranges::max(std::string_view(",;\t|"), {},
                          [&](char letter) { return std::ranges::count(bare, letter); });
}

// How many spaces after a delimiter belong to the delimiter. A cell's leading space may be meant, so only the
// header can tell: if it has a space after each delimiter that is one, and if it aligns its names, all.
size_t padding_in(const Cells& header) {
  size_t most = 0;
  for (const std::string& name : std::span(header).subspan(std::min<size_t>(header.size(), 1))) {
    if (name.empty()) continue;
    if (!name.starts_with(' ')) return 0;
    most = std::max(most, name.starts_with("  ") ? SIZE_MAX : 1);
  }
  return most;
}

class CsvReader final : public RecordReader {
 public:
  CsvReader(const std::string& path, bool is_tsv) : lines_(path), is_tsv_(is_tsv) {
    if (const std::string& line = lines_.peek(0); line.starts_with("sep=") && line.size() == 6)
      named_delimiter_ = lines_.next()[4];
    pass_over_title();
    for (std::string line = lines_.next(); !line.empty() && names_.empty();) {
      delimiter_ = delimiter_of(line);
      padding_ = padding_in(cells_in(line));
      Record header{.place = place()};
      const Cells cells = read_row(line, header);
      if (!header.fault.empty()) refuse("{}: {}", header.place, header.fault);
      if (is_blank_row(cells)) {
        line = lines_.next();
      } else {
        reading(header.place, [&] { take_names(cells); });
      }
    }
  }

  std::optional<Record> next() override {
    for (std::string line = lines_.next(); !line.empty(); line = lines_.next()) {
      Record record{.place = place()};
      const Cells cells = read_row(std::move(line), record);
      if (!record.fault.empty()) return record;
      if (is_blank_row(cells)) continue;
      if (const char* kind = kind_of_other_row(cells)) {
        pass_over(kind, record.place);
        continue;
      }
      fill(cells, record);
      return record;
    }
    return std::nullopt;
  }

  int64_t consumed() const override { return lines_.reader.consumed(); }

  std::vector<std::string> notes() const override {
    std::vector<std::string> all;
    all.reserve(passed_over_.size());
    for (const auto& [kind, rows] : passed_over_)
      all.push_back(fmt::format("passing over {} {} ({}at {})", count_of(rows.count, "row"), kind,
                                rows.count > 1 ? "the first " : "", rows.first_place));
    return all;
  }

 private:
  struct PassedOver {
    int64_t count = 0;
    std::string first_place;
  };

  std::string place() const { return fmt::format("{}:{}", lines_.reader.path(), lines_.count); }

  void pass_over(const char* kind, const std::string& where) {
    if (PassedOver& rows = passed_over_[kind]; ++rows.count == 1) rows.first_place = where;
  }

  char delimiter_of(const std::string& header) const {
    const bool has_tabs =
        header.find('\t') != std::string::npos || header.find_first_of(",;") == std::string::npos;
    return is_tsv_ && has_tabs && !named_delimiter_ ? '\t' : named_delimiter_.value_or(delimiter_in(header));
  }

  // A first look at a line, before it is known where rows end. A quote that is still open ends with the line.
  Cells cells_in(const std::string& line) const {
    RowParser parser(names_.empty() ? delimiter_of(line) : delimiter_);
    if (!parser.add(line)) parser.add("\"\n");
    return std::move(parser.cells);
  }

  void pass_over_title() {
    constexpr size_t kMostRows = 12;
    std::vector<Cells> rows;
    while (rows.size() < kMostRows && !lines_.peek(rows.size()).empty()) {
      const std::string& line = lines_.peek(rows.size());
      rows.push_back(cells_in(Unpadder(delimiter_of(line), SIZE_MAX)(line)));
      if (std::ranges::count(line, '"') % 2 == 0) continue;
      // The row may go on in further lines, so it is taken to be as wide as the one before.
      if (rows.size() > 1) rows.back().resize(std::max(rows.back().size(), rows[rows.size() - 2].size()));
      break;
    }
    for (const Cells& row : std::span(rows).first(rows_above_header(rows))) {
      lines_.next();
      if (!is_blank_row(row)) pass_over("above the header", place());
    }
  }

  // Null for a record.
  const char* kind_of_other_row(const Cells& cells) {
    if (names_.size() < 2) return nullptr;
    const auto is_name = [](const std::string& cell, const std::string& name) {
      // Files that were joined have a byte order mark before each header.
      return trim(replace_all(cell, "\xEF\xBB\xBF", "")) == name;
    };
    const bool is_first = std::exchange(is_first_row_, false);
    if (!is_first && std::ranges::equal(cells, names_, is_name)) return "with the header again";
    if (is_first && is_row_of_units(cells, cells_in(Unpadder(delimiter_, padding_)(lines_.peek(0)))))
      return "of units";
    return totals_.take(cells) ? "of totals" : nullptr;
  }

  void take_names(const Cells& cells) {
    if (cells.size() > kMostColumns) refuse("there are more than {} columns", kMostColumns);
    std::set<std::string> seen;
    for (const std::string& cell : cells) {
      names_.emplace_back(trim(cell));
      if (!is_blank(cell) && !seen.insert(names_.back()).second)
        refuse("two columns are named '{}'; the first row must name the fields",
               shortened(names_.back(), 60));
    }
  }

  Cells read_row(std::string row, Record& record) {
    Unpadder unpadded(delimiter_, padding_);
    row = unpadded(std::move(row));
    RowParser parser(delimiter_);
    bool has_ended = parser.add(row);
    if (has_ended && spells_cells(row, parser.cells)) return std::move(parser.cells);
    if (std::cmp_equal(std::ranges::count(row, delimiter_) + 1, names_.size())) {
      Cells bare = split(std::string_view(row).substr(0, row.size() - 1), delimiter_);
      if (std::ranges::any_of(bare, begins_with_quotation)) return bare;
    }
    while (!has_ended) {
      const std::string line = unpadded(lines_.next());
      if (line.empty() || row.size() > kLongestRecord)
        refuse("{}: a cell begins with a quote that is never closed. {}", record.place, kHowToQuote);
      has_ended = parser.add(line);
      row += line;
    }
    if (spells_cells(row, parser.cells)) return std::move(parser.cells);
    const std::string fault =
        fmt::format("a cell begins with a quote, and does not end with one. {}", kHowToQuote);
    // The rows that the quote swallowed cannot be told apart, so they cannot be skipped and counted either.
    if (std::ranges::count(row, '\n') > 1) refuse("{}: {}", record.place, fault);
    record.fault = fault;
    return {};
  }

  // A first column with no name is the row number that pandas and R write.
  void fill(const Cells& cells, Record& record) const {
    const auto named = static_cast<size_t>(
        names_.rend() - std::ranges::find_if_not(names_.rbegin(), names_.rend(), is_blank));
    if (cells.size() < named || (cells.size() > names_.size() &&
                                 !std::all_of(cells.begin() + std::ssize(names_), cells.end(), is_blank))) {
      record.fault = fmt::format(
          "the row has {}, and the first row names {}; put a cell that has a '{}' or a line break in quotes",
          count_of(std::ssize(cells), "cell"), named, delimiter_ == '\t' ? "\\t" : std::string{delimiter_});
      return;
    }
    // The text is written here, to keep the columns' order in linear time.
    record.text = "{";
    for (size_t i = 0; i < std::min(cells.size(), names_.size()); ++i) {
      if (names_[i].empty() && (i == 0 || is_blank(cells[i]))) continue;
      if (record.text.size() > 1) record.text += ',';
      record.text += Json(names_[i].empty() ? fmt::format("column {}", i + 1) : names_[i]).dump();
      record.text += ':';
      record.text += Json(cells[i]).dump();
    }
    record.text += '}';
  }

  static constexpr const char* kHowToQuote = "Put the whole cell in quotes, and double each quote within it";

  LineReader lines_;
  bool is_tsv_;
  std::optional<char> named_delimiter_;
  char delimiter_ = ',';
  size_t padding_ = 0;
  Cells names_;
  bool is_first_row_ = true;
  RunningTotals totals_;
  std::map<std::string, PassedOver> passed_over_;
};

}  // namespace

std::unique_ptr<RecordReader> open_csv(const std::string& path, bool is_tsv) {
  return std::make_unique<CsvReader>(path, is_tsv);
}

}  // namespace braid

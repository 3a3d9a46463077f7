#include "megatron_core/data/records/csv_records.h"

#include <csv.h>

#include <algorithm>
#include <set>

#include "megatron_core/io/json.h"
#include "megatron_core/io/text_reader.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

constexpr size_t kMostColumns = 10'000;
using Cells = std::vector<std::string>;

class LineReader {
 public:
  explicit LineReader(std::string path) : reader(std::move(path)) {}

  // The next line, with its line end. Empty only at the end of the file.
  std::string next() {
    std::string line;
    while (!line.ends_with('\n')) {
      if (unread_.empty()) unread_ = block_ = reader.next();
      if (unread_.empty()) break;
      const size_t size = std::min(unread_.find('\n'), unread_.size() - 1) + 1;
      line += unread_.substr(0, size);
      unread_.remove_prefix(size);
      if (line.size() > kLongestRecord)
        refuse("{}:{}: the line is longer than {} MB", reader.path(), count + 1, kLongestRecord >> 20);
    }
    ++count;
    return line.empty() || line.ends_with('\n') ? line : line + '\n';
  }

  TextReader reader;
  int64_t count = 0;

 private:
  std::string block_;
  std::string_view unread_;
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

bool is_blank(const std::string& cell) { return trim(cell).empty(); }

class CsvReader final : public RecordReader {
 public:
  CsvReader(const std::string& path, bool is_tsv) : lines_(path) {
    std::string line = lines_.next();
    const bool names_delimiter = line.starts_with("sep=") && line.size() == 6;
    if (names_delimiter) delimiter_ = line[4];
    for (line = names_delimiter ? lines_.next() : line; !line.empty(); line = lines_.next()) {
      if (!names_delimiter)
        delimiter_ = is_tsv && line.find_first_of(",;") == std::string::npos ? '\t' : delimiter_in(line);
      if (is_tsv && line.find('\t') != std::string::npos) delimiter_ = '\t';
      Record header{.place = place()};
      const Cells cells = read_row(line, header);
      if (!header.fault.empty()) refuse("{}: {}", header.place, header.fault);
      if (std::ranges::all_of(cells, is_blank)) continue;
      reading(header.place, [&] { take_names(cells); });
      break;
    }
  }

  std::optional<Record> next() override {
    for (std::string line = lines_.next(); !line.empty(); line = lines_.next()) {
      Record record{.place = place()};
      const Cells cells = read_row(std::move(line), record);
      if (!record.fault.empty()) return record;
      if (std::ranges::all_of(cells, is_blank)) continue;
      fill(cells, record);
      return record;
    }
    return std::nullopt;
  }

  int64_t consumed() const override { return lines_.reader.consumed(); }

 private:
  std::string place() const { return fmt::format("{}:{}", lines_.reader.path(), lines_.count); }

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
    RowParser parser(delimiter_);
    bool has_ended = parser.add(row);
    if (has_ended && spells_cells(row, parser.cells)) return std::move(parser.cells);
    if (std::cmp_equal(std::ranges::count(row, delimiter_) + 1, names_.size())) {
      Cells bare = split(std::string_view(row).substr(0, row.size() - 1), delimiter_);
      if (std::ranges::any_of(bare, begins_with_quotation)) return bare;
    }
    while (!has_ended) {
      const std::string line = lines_.next();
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
    Json fields = Json::object();
    for (size_t i = 0; i < std::min(cells.size(), names_.size()); ++i) {
      if (!names_[i].empty()) {
        fields[names_[i]] = cells[i];
      } else if (i > 0 && !is_blank(cells[i])) {
        fields[fmt::format("column {}", i + 1)] = cells[i];
      }
    }
    record.text = fields.dump();
  }

  static constexpr const char* kHowToQuote = "Put the whole cell in quotes, and double each quote within it";

  LineReader lines_;
  char delimiter_ = ',';
  Cells names_;
};

}  // namespace

std::unique_ptr<RecordReader> open_csv(const std::string& path, bool is_tsv) {
  return std::make_unique<CsvReader>(path, is_tsv);
}

}  // namespace braid

#include "training/evaluation/prediction_file.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "megatron_core/data/records/fields.h"
#include "megatron_core/data/records/record_file.h"
#include "megatron_core/io/file_contents.h"
#include "megatron_core/io/staged_file.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

// A pipe or a device, such as /dev/stdout, holds nothing to lose, and cannot be replaced.
bool is_stream(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_other(path, absent) || path.starts_with("/dev/std") ||
         path.starts_with("/dev/fd/");
}

// A link goes on pointing at the predictions.
std::filesystem::path target_of(const std::string& path) {
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path));
}

// An empty file in the cache, which shows that braid has written predictions with these very bytes.
std::string receipt_for(std::string_view bytes) {
  return cache_entry(user_cache_folder() + "/braid/predictions", "written", Hash{}.then(bytes));
}

std::string table_row(std::vector<std::string> cells, char delimiter) {
  for (std::string& cell : cells) {
    if (cell.find_first_of({delimiter, '"', '\n', '\r'}) != std::string::npos ||
        trim(cell).size() != cell.size())
      cell = '"' + replace_all(cell, "\"", "\"\"") + '"';
  }
  return join(cells, {&delimiter, 1}) + "\n";
}

// A column for each field that any record has, with the `last` ones at the end. Lists and objects become
// JSON.
std::string as_table(std::span<const std::string> records, const std::vector<std::string>& last,
                     char delimiter) {
  std::vector<std::string> names;
  std::set<std::string> known(last.begin(), last.end());
  std::vector<std::map<std::string, std::string>> rows;
  for (const std::string& text : records) {
    const OrderedJson record = parse_ordered_json(text, "a record");
    const OrderedJson written = unwrapped(text, "a record", Numbers::AsWritten);
    std::map<std::string, std::string>& row = rows.emplace_back();
    auto spelled = written.begin();
    for (const auto& [name, value] : record.get_ref<const OrderedJson::object_t&>()) {
      if (known.insert(name).second) names.push_back(name);
      row[name] = spelled->is_string() ? spelled->get<std::string>() : value.is_null() ? "" : value.dump();
      ++spelled;
    }
  }
  names.insert(names.end(), last.begin(), last.end());
  std::string table = table_row(names, delimiter);
  for (std::map<std::string, std::string>& row : rows) {
    std::vector<std::string> cells(names.size());
    std::ranges::transform(names, cells.begin(),
                           [&](const std::string& name) { return std::move(row[name]); });
    table += table_row(std::move(cells), delimiter);
  }
  return table;
}

}  // namespace

PredictionFile::PredictionFile(std::string path, Options options)
    : path_(std::move(path)), options_(std::move(options)) {
  const std::set<std::string> kNotWritten{".parquet", ".pq",  ".arrow", ".feather", ".xlsx", ".xls",
                                          ".ods",     ".gz",  ".zst",   ".zstd",    ".zip",  ".bz2",
                                          ".xz",      ".pkl", ".yaml",  ".xml"};
  if (const std::string extension = lowercase(std::filesystem::path(path_).extension().string());
      kNotWritten.contains(extension))
    refuse("{}: braid writes no {} files; name a .jsonl, .json, .csv or .tsv file", path_, extension);
  if (is_stream(path_)) return;
  refuse_other_file();
  // A folder that cannot be written is found before the answers are made.
  make_folders(target_of(path_).parent_path());
  const StagedFile trial(target_of(path_), Readers::Owner);
}

std::vector<std::string> PredictionFile::last_fields() const {
  std::vector<std::string> names = options_.fields;
  if (!options_.closing_field.empty()) names.push_back(options_.closing_field);
  return names;
}

bool PredictionFile::holds_predictions() const {
  const std::vector<std::string> own = last_fields();
  const bool is_table = extension_of(path_) == ".csv" || extension_of(path_) == ".tsv";
  try {
    const auto records = open_records(path_);
    bool has_any = false;
    for (auto record = records->next(); record; record = records->next()) {
      if (!record->fault.empty()) return false;
      const OrderedJson fields = parse_ordered_json(record->text, record->place);
      if (!fields.is_object() || !std::ranges::all_of(options_.fields, [&](const std::string& name) {
            return fields.contains(name);
          }))
        return false;
      for (const auto& item : fields.items()) {
        if (!options_.other_fields.contains(item.key()) && std::ranges::count(own, item.key()) == 0)
          return false;
      }
      // A field after the last is someone's addition. The reader of a table does not keep the order of its
      // columns.
      if (!is_table && std::ranges::count(own, std::prev(fields.end()).key()) == 0) return false;
      has_any = true;
    }
    std::string header;
    return has_any &&
           (!is_table || (std::getline(std::ifstream(path_), header) &&
                          (header.ends_with(options_.fields.back()) || header.ends_with(own.back()))));
  } catch (const InputError&) {
    return false;
  }
}

void PredictionFile::refuse_other_file() const {
  if (is_folder(path_) || path_.ends_with('/'))
    refuse("{} is a folder; name a file for the predictions", path_);
  if (options_.overwrites || !path_exists(path_) || std::filesystem::is_empty(path_) ||
      path_exists(receipt_for(MappedFile(path_).bytes())) || holds_predictions())
    return;
  refuse("{} exists, and holds something else than braid's predictions. {}", path_, options_.way_forward);
}

void PredictionFile::write(std::span<const std::string> records) const {
  const std::string extension = extension_of(path_);
  const auto joined = [&](std::string_view separator) {
    return join({records.begin(), records.end()}, separator);
  };
  const std::string text = extension == ".csv"    ? as_table(records, last_fields(), ',')
                           : extension == ".tsv"  ? as_table(records, last_fields(), '\t')
                           : extension == ".json" ? "[\n" + joined(",\n") + "\n]\n"
                                                  : joined("\n") + "\n";
  if (is_stream(path_)) {
    if (!(std::ofstream(path_, std::ios::app) << text << std::flush)) fail("cannot write {}", path_);
    return;
  }
  refuse_other_file();
  std::vector<std::string> like = options_.made_from;
  if (path_exists(path_)) like.push_back(path_);
  StagedFile file(target_of(path_), readers_of(like));
  file.append(text);
  file.publish();
  std::error_code ignored;  // without a receipt, the file is still known by its fields
  std::filesystem::create_directories(std::filesystem::path(receipt_for(text)).parent_path(), ignored);
  const std::ofstream receipt(receipt_for(text));
}

}  // namespace braid

#include "megatron_core/data/files.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <span>

#include "megatron_core/data/json_records.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> match_glob(const std::string& pattern) {
  glob_t matches{};
  glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, nullptr, &matches);
  std::vector<std::string> paths(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  return paths;
}

void collect(const fs::path& path, std::set<std::string>& files) {
  if (!is_folder(path)) {
    files.insert(path);
    return;
  }
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const bool links_to_folder = entry.is_symlink() && is_folder(entry.path());  // a link could form a cycle
    if (!entry.path().filename().string().starts_with('.') && !links_to_folder) collect(entry.path(), files);
  }
  if (error) refuse("cannot read the folder {}: {}", path.string(), error.message());
}

// A path's extension in lowercase, without a compression's suffix: ".jsonl" for "A.JSONL.gz".
std::string extension_of(const std::string& path) {
  const fs::path name = lowercase(path);
  const bool is_compressed =
      name.extension() == ".gz" || name.extension() == ".zst" || name.extension() == ".zstd";
  return (is_compressed ? name.stem() : name).extension();
}

// A file with one of these extensions is meant as data. If braid cannot read such a file, the run must not go
// on without it.
constexpr auto kDataExtensions = std::to_array<std::string_view>(
    {".txt", ".text", ".md", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".arrow", ".bin",
     ".idx", ".zip", ".tar", ".tgz", ".xz", ".bz2", ".lz4", ".7z"});

bool is_plainly_not_text(const std::string& path) {
  return std::ranges::count(kDataExtensions, extension_of(path)) == 0 && fs::is_regular_file(path) &&
         starts_as_binary(path);
}

std::string name_some(std::span<const std::string> paths) {
  constexpr size_t kMostNames = 10;
  const std::span<const std::string> named = paths.first(std::min(paths.size(), kMostNames));
  return join({named.begin(), named.end()}, ", ") +
         (paths.size() > kMostNames ? fmt::format(" and {} more", paths.size() - kMostNames) : "");
}

}  // namespace

std::vector<std::string> find_files(const std::string& source, Console& console) {
  if (path_exists(source) && !is_folder(source)) return {source};
  const std::vector<std::string> matches = path_exists(source) ? std::vector{source} : match_glob(source);
  if (matches.empty()) {
    refuse("'{}' is no file or folder, and matches none; relative paths start at {}{}", source,
           fs::current_path().string(),
           source.find(',') == std::string::npos ? "" : ". A list is written [a,b]");
  }
  std::set<std::string> found;
  for (const std::string& match : matches) collect(match, found);
  if (found.empty()) refuse("'{}' holds no files", source);

  std::vector<std::string> files;
  std::vector<std::string> binary;
  for (const std::string& path : found) (is_plainly_not_text(path) ? binary : files).push_back(path);
  if (files.empty()) refuse("'{}' holds no text, only binary files: {}", source, name_some(binary));
  if (!binary.empty()) {
    console.line(fmt::format("note: passing over {}, which {} not text: {}",
                             count_of(std::ssize(binary), "file"), binary.size() == 1 ? "is" : "are",
                             name_some(binary)));
  }
  return files;
}

bool holds_json_records(const std::string& path, const std::string& key) {
  if (const std::string extension = extension_of(path);
      extension == ".jsonl" || extension == ".ndjson" || extension == ".json")
    return true;
  if (!fs::is_regular_file(path))
    refuse("{} is not a regular file; braid cannot read a corpus from a pipe or a device", path);
  TextReader reader(path);
  const std::string start = TextReader(path).next();
  if (const size_t first = start.find_first_not_of(" \t\n[");
      first == std::string::npos || start[first] != '{')
    return false;
  try {
    const auto record = JsonRecordReader(reader).next();
    return record && record->parse().contains(key);
  } catch (const InputError&) {
    return false;  // text that only begins like JSON
  }
}

}  // namespace braid

#include "megatron_core/data/source_files.h"

#include <algorithm>
#include <filesystem>

#include "megatron_core/io/file_contents.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/lists.h"

namespace braid {

SourceFiles known_files(const std::string& entry, const std::vector<std::string>& paths,
                        const std::string& cache_folder) {
  SourceFiles files = transformed(paths, [&](const std::string& path) {
    return SourceFile{.path = path, .entry = entry, .stamp = stamp_of({path})};
  });
  if (!std::ranges::all_of(paths,
                           [](const std::string& path) { return std::filesystem::is_regular_file(path); }))
    return files;
  const std::vector<uint64_t> hashes = hash_contents(cache_folder, paths);
  for (size_t i = 0; i < paths.size(); ++i) files[i].contents = hashes.at(i);
  return files;
}

SourceFiles source_files(const std::vector<std::string>& entries, DataSplit split,
                         const std::string& cache_folder, Console& console) {
  SourceFiles files;
  for (size_t number = 0; number < entries.size(); ++number) {
    const std::string& entry = entries[number];
    for (SourceFile& file : known_files(entry, find_files(entry, console, split), cache_folder)) {
      file.entry_number = number;
      files.push_back(std::move(file));
    }
  }
  return files;
}

std::vector<std::string> paths_of(const SourceFiles& files) { return transformed(files, &SourceFile::path); }

std::vector<uint64_t> contents_of(const SourceFiles& files) {
  std::vector<uint64_t> hashes = transformed(files, &SourceFile::contents);
  if (std::ranges::count(hashes, uint64_t{0}) > 0) hashes.clear();
  return hashes;
}

void require_untouched(const SourceFiles& files) {
  for (const SourceFile& file : files) {
    if (file.contents != 0 && stamp_of({file.path}) != file.stamp)
      refuse("{} has changed while it was being read; start again when it is complete", file.path);
  }
}

}  // namespace braid

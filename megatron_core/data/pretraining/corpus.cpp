#include "megatron_core/data/pretraining/corpus.h"

#include <algorithm>
#include <filesystem>

#include "megatron_core/data/files.h"
#include "megatron_core/data/pretraining/preprocess.h"
#include "megatron_core/data/records/record_file.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/hash.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// The version is hashed into every cache name. Raise it when the same input would be tokenized differently.
constexpr int64_t kCacheVersion = 3;

std::string cache_name(const PreprocessJob& job, const Tokenizer& tokenizer) {
  Hash hash =
      Hash{tokenizer.fingerprint()}.then(kCacheVersion).then(job.json_key).then(job.append_eod ? 1 : 0);
  hash = hash.then(static_cast<int64_t>(job.bad_records));
  hash = with_file_stamps(hash, job.files);
  return fmt::format("{}-{:016x}", fs::path(job.files.front()).stem().string(), hash.bits);
}

std::optional<std::string> indexed_prefix(const std::string& source) {
  const bool names_one_file = source.ends_with(".bin") || source.ends_with(".idx");
  for (const std::string& prefix : {source, source.substr(0, source.size() - (names_one_file ? 4 : 0))}) {
    if (IndexedDataset::exists(prefix)) return prefix;
    const bool has_half = path_exists(prefix + ".bin") || path_exists(prefix + ".idx");
    if (has_half && !path_exists(prefix))
      refuse("{0}.bin and {0}.idx go together, and one is missing", prefix);
  }
  return std::nullopt;
}

}  // namespace

Corpus open_corpus(const std::string& source, const RawTextOptions& options, const DataContext& context) {
  if (const auto prefix = indexed_prefix(source)) return {std::make_shared<IndexedDataset>(*prefix)};

  PreprocessJob job{.files = find_files(source, context.console),
                    .json_key = options.json_key,
                    .append_eod = options.append_eod,
                    .workers = context.workers,
                    .bad_records = context.bad_records};
  const std::string folder = context.cache();
  job.prefix = folder + "/" + cache_name(job, context.tokenizer);
  if (!IndexedDataset::exists(job.prefix)) {
    make_folders(folder);
    const PreprocessResult result = preprocess(job, context.tokenizer, context.console);
    context.console.line(fmt::format("tokenized {}: {}", source, result.describe()));
  }
  const auto has_records = [&](const std::string& path) { return holds_records(path, job.json_key); };
  return {std::make_shared<IndexedDataset>(job.prefix), std::ranges::none_of(job.files, has_records)};
}

}  // namespace braid

#include "megatron_core/data/pretraining/preprocess.h"

#include "megatron_core/data/file_progress.h"
#include "megatron_core/data/files.h"
#include "megatron_core/data/json_records.h"
#include "megatron_core/data/pretraining/indexed_dataset.h"
#include "megatron_core/support/ordered_workers.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

constexpr size_t kLongestPassage = size_t{64} << 20;

// A JSON record that holds a document, or (with no place) a part of a text file.
struct Passage {
  JsonRecord source;
  bool starts_document = true;
  bool ends_document = true;
};

struct Tokenized {
  std::vector<int32_t> ids;
  bool ends_document = true;
};

std::string document_text(const JsonRecord& source, const std::string& key) {
  const Json record = source.parse();
  std::string text;
  reading(source.place, [&] {
    text = field_text(record, key,
                      "Name the right one in model.data.json_key, or for preprocess in --json-keys");
  });
  return text;
}

// An empty document gets no ids at all.
Tokenized tokenize(const Passage& passage, const PreprocessJob& job, const Tokenizer& tokenizer) {
  const std::string text =
      passage.source.place.empty() ? passage.source.text : document_text(passage.source, job.json_key);
  if (text.empty() && passage.starts_document) return {};
  std::vector<int32_t> ids =
      passage.starts_document ? tokenizer.encode(text) : tokenizer.encode_following(text);
  const TokenizerParts& parts = tokenizer.parts();
  if (passage.starts_document) ids.insert(ids.begin(), parts.prefix.begin(), parts.prefix.end());
  if (passage.ends_document) ids.insert(ids.end(), parts.suffix.begin(), parts.suffix.end());
  if (passage.ends_document && job.append_eod) ids.push_back(tokenizer.end_of_document());
  return {std::move(ids), passage.ends_document};
}

// Cuts a text file into passages at places where a cut changes no token id.
class TextCutter {
 public:
  explicit TextCutter(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  std::optional<Passage> next(TextReader& reader) {
    while (!ended_) {
      const std::string more = reader.next();
      pending_ += more;
      ended_ = more.empty();
      const size_t cut = ended_ ? pending_.size() : tokenizer_.late_cut(pending_);
      if (cut == 0 && pending_.size() > kLongestPassage) {
        refuse(
            "{}: {} MB of text have no space at which this tokenizer can start afresh; give it as JSONL "
            "documents",
            reader.path(), kLongestPassage >> 20);
      }
      if (cut == 0 && !ended_) continue;
      Passage passage{{pending_.substr(0, cut)}, std::exchange(at_start_, false), ended_};
      pending_.erase(0, cut);
      return passage;
    }
    return std::nullopt;
  }

 private:
  const Tokenizer& tokenizer_;
  std::string pending_;
  bool at_start_ = true;
  bool ended_ = false;
};

}  // namespace

std::string PreprocessResult::describe() const {
  const std::string skipped =
      empty_documents > 0 ? fmt::format("; {} left out", count_of(empty_documents, "empty one")) : "";
  return fmt::format("{} in {}{}", count_of(tokens, "token"), count_of(documents, "document"), skipped);
}

PreprocessResult preprocess(const PreprocessJob& job, const Tokenizer& tokenizer, Console& console) {
  FileProgress progress(job.files, console);
  IndexedDatasetWriter writer(job.prefix, tokenizer.vocabulary_size());
  int64_t documents_read = 0;
  const auto write = [&](const Tokenized& passage) {
    writer.append(passage.ids);
    if (!passage.ends_document) return;
    writer.end_document();
    ++documents_read;
  };
  OrderedWorkers<Passage, Tokenized> workers(
      job.workers, [&](const Passage& passage) { return tokenize(passage, job, tokenizer); }, write);
  for (const std::string& path : job.files) {
    const bool has_records = holds_json_records(path, job.json_key);
    TextReader reader(path);
    TextCutter cutter(tokenizer);
    JsonRecordReader records(reader);
    progress.follow(reader, [&] {
      std::optional<Passage> passage;
      if (!has_records) {
        passage = cutter.next(reader);
      } else if (auto record = records.next()) {
        passage = Passage{std::move(*record)};
      }
      if (passage) workers.add(*passage, passage->source.text.size());
      return passage.has_value();
    });
  }
  workers.finish();
  writer.finish();
  return {writer.documents(), writer.tokens(), documents_read - writer.documents()};
}

}  // namespace braid

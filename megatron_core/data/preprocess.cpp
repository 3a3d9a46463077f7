#include "megatron_core/data/preprocess.h"

#include <deque>
#include <future>

#include "megatron_core/data/files.h"
#include "megatron_core/data/indexed_dataset.h"
#include "megatron_core/io/json.h"
#include "megatron_core/io/text_reader.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

constexpr size_t kBatchBytes = 256 << 10;

// A document, or a part of a long one.
struct Passage {
  std::string text;
  std::string json_place;  // not empty if `text` is a JSON line that is still to be parsed
  bool ends_document = true;
  std::vector<int32_t> ids;
};

using Batch = std::vector<Passage>;

std::string document_text(const Passage& line, const std::string& key) {
  const Json record = parse_json(line.text, line.json_place);
  if (!record.is_object()) {
    refuse(R"({}: each line must be a JSON object such as {{"{}": "..."}}, and this is a JSON {})",
           line.json_place, key, record.type_name());
  }
  const auto field = record.find(key);
  if (field == record.end()) {
    refuse("{}: there is no field '{}'; the line has {}. Name the right one as the JSON key", line.json_place,
           key, list_keys(record));
  }
  if (!field->is_string()) {
    refuse("{}: the field '{}' must be a string, and is a JSON {}", line.json_place, key, field->type_name());
  }
  return field->get<std::string>();
}

// Reads on this thread, tokenizes batches on others, and writes them here in their original order.
class Pipeline {
 public:
  Pipeline(const PreprocessJob& job, const Tokenizer& tokenizer)
      : job_(job), tokenizer_(tokenizer), writer_(job.prefix, tokenizer.vocabulary_size()) {}

  void add(Passage passage) {
    batch_bytes_ += passage.text.size() + sizeof passage;
    batch_.push_back(std::move(passage));
    if (batch_bytes_ >= kBatchBytes) submit();
  }

  PreprocessResult finish() {
    submit();
    while (!running_.empty()) write_oldest();
    writer_.finish();
    return {writer_.documents(), writer_.tokens(), empty_documents_};
  }

 private:
  void submit() {
    if (std::ssize(running_) >= job_.workers) write_oldest();
    running_.push_back(std::async(std::launch::async, &Pipeline::tokenize, this, std::exchange(batch_, {})));
    batch_bytes_ = 0;
  }

  Batch tokenize(Batch batch) const {
    for (Passage& passage : batch) {
      if (!passage.json_place.empty()) passage.text = document_text(passage, job_.json_key);
      tokenizer_.encode(passage.text, passage.ids);
    }
    return batch;
  }

  void write_oldest() {
    for (const Passage& passage : running_.front().get()) {
      writer_.append(passage.ids);
      document_has_text_ |= !passage.text.empty();
      if (passage.ends_document) end_document();
    }
    running_.pop_front();
  }

  void end_document() {
    if (!std::exchange(document_has_text_, false)) {
      ++empty_documents_;
      return;
    }
    if (job_.append_eod) writer_.append(std::vector{tokenizer_.end_of_document()});
    writer_.end_document();
  }

  const PreprocessJob& job_;
  const Tokenizer& tokenizer_;
  IndexedDatasetWriter writer_;
  Batch batch_;
  size_t batch_bytes_ = 0;
  bool document_has_text_ = false;
  int64_t empty_documents_ = 0;
  std::deque<std::future<Batch>> running_;
};

}  // namespace

std::string PreprocessResult::describe() const {
  const std::string skipped =
      empty_documents > 0 ? fmt::format("; {} empty ones left out", empty_documents) : "";
  return fmt::format("{} in {}{}", count_of(tokens, "token"), count_of(documents, "document"), skipped);
}

PreprocessResult preprocess(const PreprocessJob& job, const Tokenizer& tokenizer, Console& console) {
  int64_t total_bytes = 1;
  for (const std::string& path : job.files) total_bytes += File(path, File::Mode::Read).size();
  int64_t finished_bytes = 0;
  Pipeline pipeline(job, tokenizer);
  for (const std::string& path : job.files) {
    TextReader reader(path);
    int64_t shown = 0;
    const auto add = [&](Passage passage) {
      pipeline.add(std::move(passage));
      if (std::exchange(shown, reader.consumed()) == reader.consumed()) return;
      console.progress_bar("tokenizing",
                           static_cast<double>(finished_bytes + shown) / static_cast<double>(total_bytes));
    };
    if (is_json_lines(path)) {
      while (auto line = reader.next_line()) {
        if (!trim(*line).empty()) add({.text = std::move(*line), .json_place = reader.place()});
      }
    } else {
      for (std::string text = reader.next(); !text.empty(); text = reader.next()) {
        add({.text = text, .ends_document = false});
      }
      add({});
    }
    finished_bytes += reader.consumed();
  }
  return pipeline.finish();
}

}  // namespace braid

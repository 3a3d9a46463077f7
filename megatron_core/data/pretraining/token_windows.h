// Pretraining samples, as windows over a stream of tokens. A split's documents form one stream, and with a
// sequence length of L, window i is the stream's tokens iL to iL + L inclusive.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "megatron_core/data/dataset.h"
#include "megatron_core/data/pretraining/document_order.h"
#include "megatron_core/support/hash.h"
#include "megatron_core/tensor/random.h"

namespace braid {

struct WindowOptions {
  int64_t length = 0;
  int64_t vocabulary_size = 0;
  int32_t end_of_document = 0;
  bool shuffle_documents = true;
  bool reset_attention_mask = false;
  bool reset_position_ids = false;
  bool eod_mask_loss = false;
  std::string cache;  // the folder for the orders of documents
};

class TokenWindows final : public Dataset {
 public:
  // For training, give `shuffle`: each epoch then has its own order of documents and of windows, and leaves
  // out its last, partial window. Without `shuffle`, the windows come in order and cover every token.
  TokenWindows(CorpusSplit split, WindowOptions options, std::optional<RandomKey> shuffle);

  int64_t size() const override;
  Sample sample(int64_t index) const override;
  TokenCounts count(int64_t index) const override;
  std::string origin(int64_t index) const override;
  bool reads_to_count() const override { return options_.eod_mask_loss; }
  // Stores the orders of the first few epochs. Those of later epochs are made when a sample needs them.
  void prepare(Range samples, const Crew& crew, Console& console) const override;
  uint64_t fingerprint() const override;
  uint64_t identity() const override { return split_.corpus_hash; }
  uint64_t sampled_fingerprint(int64_t most_tokens) const override;
  uint64_t sampled_identity() const override;

 private:
  // Goes on hashing with all that makes samples of the split's tokens.
  uint64_t with_options(Hash tokens) const;
  bool shuffles_documents() const;
  RandomKey key_of(int64_t epoch, std::string_view what) const;
  std::shared_ptr<const DocumentOrder> order_of(int64_t epoch) const;
  // A window's positions in its epoch's stream.
  Range positions_of(int64_t index) const;
  std::vector<int32_t> read_window(int64_t index) const;

  CorpusSplit split_;
  WindowOptions options_;
  std::optional<RandomKey> shuffle_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::shared_ptr<const DocumentOrder>> recent_epochs_;
};

}  // namespace braid

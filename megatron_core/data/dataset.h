// The interface of a dataset, which gives samples by their index.
#pragma once

#include <memory>
#include <string>

#include "megatron_core/autograd/micro_batch.h"
#include "megatron_core/support/pinned.h"

namespace braid {

class Console;
class Crew;

struct TokenCounts {
  int64_t tokens = 0;
  int64_t scored = 0;
};

// Sample i depends only on the data, the seed and i. Ranks share a dataset and call it at the same time.
class Dataset : Pinned {
 public:
  virtual ~Dataset() = default;

  // The number of samples in one epoch. A training set also takes higher indices, which lie in later epochs.
  virtual int64_t size() const = 0;
  virtual Sample sample(int64_t index) const = 0;
  // Counts a sample's tokens. Every rank counts every sample of a global batch, so an override that does not
  // build the sample is worth having.
  virtual TokenCounts count(int64_t index) const {
    const Sample counted = sample(index);
    return {std::ssize(counted.ids), counted.scored_tokens()};
  }
  // Where in its source a training sample lies, in words that count from 1.
  virtual std::string origin(int64_t index) const { return "sample " + std::to_string(index + 1); }
  // Whether `count` reads a corpus. Ranks then count their own samples, and add up the counts.
  virtual bool reads_to_count() const { return false; }
  // Makes, before the first step, whatever these samples need that takes long to make.
  virtual void prepare(Range /*samples*/, const Crew& /*crew*/, Console& /*console*/) const {}

  // Checkpoints store these two hashes, which cover every token and read none. The fingerprint differs if the
  // samples do. The identity is of the contents alone, whatever their order or windows.
  virtual uint64_t fingerprint() const { return size(); }
  virtual uint64_t identity() const { return size(); }
  // The same two as checkpoints of fingerprint method 2 have them, from about `most_tokens` of a corpus.
  virtual uint64_t sampled_fingerprint(int64_t /*most_tokens*/) const { return fingerprint(); }
  virtual uint64_t sampled_identity() const { return identity(); }
};

using DatasetPointer = std::shared_ptr<const Dataset>;

}  // namespace braid

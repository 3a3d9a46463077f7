// The data of a run, ready to train on.
#pragma once

#include <set>
#include <string>

#include "megatron_core/data/dataset.h"
#include "megatron_core/data/records/record_report.h"
#include "megatron_core/io/console.h"
#include "megatron_core/tensor/random.h"
#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {

// What reading data needs to know of the run.
struct DataContext {
  const Tokenizer& tokenizer;
  Console& console;
  int64_t sequence_length = 0;
  int64_t vocabulary_size = 0;  // the model's vocabulary, not the tokenizer's
  uint64_t seed = 0;
  int workers = 1;
  BadRecords bad_records = BadRecords::Refuse;

  RandomKey shuffle_key(int64_t source) const { return RandomKey{seed}.derive("data").derive(source); }
};

struct DataSource {
  std::string name;
  double weight = 1;
  DatasetPointer training;
};

// A validation example as a prompt to generate from, with the right answer.
struct Question {
  std::vector<int32_t> prompt, answer;
  std::string task;
};

struct RunData {
  // Scales the weights to add up to 1.
  RunData(std::vector<DataSource> from, DatasetPointer held_out);

  std::vector<DataSource> sources;
  DatasetPointer training;
  DatasetPointer validation;        // the validation set may be empty
  int64_t uniform_length = 0;       // the length of every training sample; 0 if the lengths differ
  std::set<std::string> tasks;      // the tasks that have training examples
  std::vector<Question> questions;  // empty unless a metric needs generated answers
};

}  // namespace braid

// One source of a run's training data.
#pragma once

#include <functional>

#include "megatron_core/data/dataset.h"
#include "megatron_core/data/source_files.h"

namespace braid {

// A validation example as a prompt to generate from, with the right answer.
struct Question {
  std::vector<int32_t> prompt, answer;
  std::string task;
};

// What splits_string or validation_fraction holds out of a source.
struct HeldOutShare {
  DatasetPointer samples;
  std::vector<Question> questions;
};

struct DataSource {
  std::string name;
  double weight = 1;
  DatasetPointer training;
  std::function<DatasetPointer(int64_t order)> reordered;  // `training`, as the source of that number has it
  std::function<HeldOutShare()> held_out;                  // null if validation has data of its own
  SourceFiles files;
  std::function<DataSource(const SourceFiles&)> part;  // the source as it would be with only these files
};

}  // namespace braid

// Tells from their names which split each file of a dataset's folder belongs to.
#pragma once

#include <string>
#include <vector>

namespace braid {

enum class DataSplit { Training, Validation, Test };

struct SplitChoice {
  std::string split;        // the split that is taken, as "train"; empty for the files that name none
  std::vector<bool> takes;  // for each file
};

// `names` are paths within `source`, a folder or a glob. Refuses if the files are named for splits, and none
// can serve as `wanted`.
SplitChoice choose_split(const std::string& source, const std::vector<std::string>& names, DataSplit wanted);

bool names_held_out_split(const std::string& word);
// Whether a name or a pattern has a word such as train, dev or test.
bool mentions_split(const std::string& name);

}  // namespace braid

// A file of records with a model's answers. It appears whole or not at all, and takes the place of nothing
// but earlier answers.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace braid {

class PredictionFile {
 public:
  // Every record of an earlier file ends with these `fields`. Refuses a name that promises a format that
  // braid does not write. Unless it `overwrites`, also refuses any other file, and names the `way_forward`.
  struct Options {
    std::vector<std::string> fields;
    bool overwrites = false;
    std::string way_forward;
  };
  PredictionFile(std::string path, Options options);

  // Each record is a JSON object on one line. The name's extension chooses CSV, TSV, a JSON array, or else
  // JSON Lines.
  void write(std::span<const std::string> records) const;

 private:
  bool holds_predictions() const;
  void refuse_other_file() const;

  std::string path_;
  Options options_;
};

}  // namespace braid

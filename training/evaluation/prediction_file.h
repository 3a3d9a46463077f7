// A file of records with a model's answers. It appears whole or not at all, and takes the place of nothing
// but earlier answers.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

namespace braid {

class PredictionFile {
 public:
  struct Options {
    std::vector<std::string> fields;     // every record of an earlier file ends with these
    std::string closing_field;           // if not empty, it follows them, though an earlier file may lack it
    std::set<std::string> other_fields;  // an earlier file has no others than these
    bool overwrites = false;             // any other file may be replaced too
    std::string way_forward;             // for the refusal of another file
    std::vector<std::string> made_from;  // the file is private if one of these files is
  };
  // Refuses a file that it may not replace, and a name that promises a format that braid does not write.
  PredictionFile(std::string path, Options options);

  // Each record is a JSON object on one line. The name's extension chooses CSV, TSV, a JSON array, or else
  // JSON Lines.
  void write(std::span<const std::string> records) const;

 private:
  std::vector<std::string> last_fields() const;
  bool holds_predictions() const;
  void refuse_other_file() const;

  std::string path_;
  Options options_;
};

}  // namespace braid

// Finds stop strings in a text that arrives in pieces, and reads each byte once (Knuth, Morris and Pratt).
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

class StopFinder {
 public:
  // Refuses a stop string that is empty, or not UTF-8.
  explicit StopFinder(const std::vector<std::string>& stops);

  // Reads the text's next piece. If that completes a stop string, returns where in the whole text the string
  // begins, and must not be called again. Of two that end together, the longer counts.
  std::optional<size_t> read(std::string_view piece);
  // How many of the last bytes may be the start of a stop string.
  size_t undecided() const;

 private:
  struct Stop {
    std::string text;
    // For each start of `text` that has been matched, by its length: its longest proper end that is a start
    // too. It grows with the matches, so a long stop string costs nothing until the answer follows it.
    std::vector<size_t> borders{0, 0};
    size_t matched = 0;

    size_t after(size_t length, char byte) const;
    void read(char byte);
  };

  std::vector<Stop> stops_;
  size_t size_ = 0;  // of the text so far
};

}  // namespace braid

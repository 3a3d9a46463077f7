#include "megatron_core/data/interleaved.h"

#include <algorithm>

namespace braid {

int64_t Interleaved::size() const {
  int64_t total = 0;
  for (const Part& part : parts_) total += part.samples->size();
  return total;
}

Sample Interleaved::sample(int64_t index) const {
  const auto [part, own] = locate(index);
  return part.sample(own);
}

TokenCounts Interleaved::count(int64_t index) const {
  const auto [part, own] = locate(index);
  return part.count(own);
}

bool Interleaved::reads_to_count() const {
  return std::ranges::any_of(parts_, [](const Part& part) { return part.samples->reads_to_count(); });
}

void Interleaved::prepare(Range samples, const Crew& crew, Console& console) const {
  const std::vector<int64_t> before = drawn_before(samples.begin), after = drawn_before(samples.end);
  for (size_t part = 0; part < parts_.size(); ++part)
    parts_[part].samples->prepare(Range{before[part], after[part]}.shifted(parts_[part].first), crew,
                                  console);
}

std::string Interleaved::origin(int64_t index) const {
  const auto [part, own] = locate(index);
  return part.origin(own) + " among the files that a stage added together";
}

// The first part takes its share of a round's places, evenly spaced. The next takes its share of those that
// are left, and so on.
std::vector<int64_t> Interleaved::drawn_before(int64_t index) const {
  int64_t pending = 0;
  for (const Part& part : parts_) pending += part.pending;
  const bool is_first_round = index <= pending;
  int64_t places = is_first_round ? pending : size();
  const int64_t whole_rounds = is_first_round ? 0 : (index - pending) / places;
  int64_t place = is_first_round ? index : (index - pending) % places;
  std::vector<int64_t> drawn;
  drawn.reserve(parts_.size());
  for (const Part& part : parts_) {
    const int64_t share = is_first_round ? part.pending : part.samples->size();
    const auto taken = share == 0 ? 0 : static_cast<int64_t>(__int128_t{place} * share / places);
    drawn.push_back(taken + (is_first_round ? 0 : part.pending + whole_rounds * share));
    place -= taken;
    places -= share;
  }
  return drawn;
}

std::pair<const Dataset&, int64_t> Interleaved::locate(int64_t index) const {
  const std::vector<int64_t> before = drawn_before(index), after = drawn_before(index + 1);
  const size_t part = std::ranges::mismatch(before, after).in1 - before.begin();
  return {*parts_[part].samples, parts_[part].first + before[part]};
}

}  // namespace braid

#include "training/config/skip_config.h"

#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

Range parse_step_range(const std::string& text) {
  constexpr int64_t kStepLimit = 100'000'000'000;
  const std::vector<std::string> ends = split(text, '-');
  if (ends.size() == 1 || ends.size() == 2) {
    const int64_t first = parse_integer(trim(ends.front())).value_or(0);
    const int64_t last = parse_integer(trim(ends.back())).value_or(0);
    if (first >= 1 && first <= last && last < kStepLimit) return {first, last + 1};
  }
  config::conflict({"trainer.skip_steps"},
                   "'{}' is neither a step, counted from 1, nor a rising range of steps such as 310-315; "
                   "write several as [3,5]",
                   text);
}

}  // namespace

void SkipConfig::declare(const config::Section& trainer) {
  trainer.key("skip_steps", steps,
              "Steps, or ranges such as 310-315, whose batch is consumed with no update.");
  trainer
      .key("skip_spikes", spike_factor,
           "Skip an update whose gradient norm is not finite, or passes this multiple of the recent median.")
      .at_least(1)
      .below(1e30);
}

void SkipConfig::check() const { std::ranges::for_each(steps, parse_step_range); }

bool SkipConfig::lists(int64_t step) const {
  return std::ranges::any_of(steps,
                             [&](const std::string& text) { return parse_step_range(text).contains(step); });
}

std::optional<int64_t> SkipConfig::first_added(const config::Value& earlier, Range among) const {
  std::vector<Range> before;
  if (const config::Value* list = earlier.find("trainer.skip_steps"))
    before = transformed(list->items, [](const config::Value& item) { return parse_step_range(item.text); });
  std::ranges::sort(before, {}, &Range::begin);
  int64_t first = among.end;
  for (const std::string& text : steps) {
    Range added = overlap(parse_step_range(text), among);
    for (const Range known : before) {
      if (known.contains(added.begin)) added.begin = known.end;
    }
    if (added.size() > 0) first = std::min(first, added.begin);
  }
  return first < among.end ? std::optional(first) : std::nullopt;
}

}  // namespace braid

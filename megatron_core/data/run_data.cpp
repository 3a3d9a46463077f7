#include "megatron_core/data/run_data.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "megatron_core/io/file.h"

namespace braid {
namespace {

std::shared_ptr<const Blend> blend_of(const std::vector<DataSource>& sources, const DataStage& stage) {
  std::vector<Blend::Source> parts;
  for (size_t i = 0; i < sources.size(); ++i) {
    const SourceUse use =
        stage.sources.empty() ? SourceUse{.order = static_cast<int64_t>(i)} : stage.sources[i];
    parts.push_back({std::cmp_equal(use.order, i) ? sources[i].training : sources[i].reordered(use.order),
                     sources[i].weight, use.first, use.drawn});
  }
  return std::make_shared<Blend>(std::move(parts), stage.first_sample);
}

// The latest use of a source. One that a blend lists twice counts as two, by `occurrence`.
std::pair<const DataStage*, const SourceUse*> last_use(const std::vector<DataStage>& stages,
                                                       uint64_t identity, int64_t occurrence) {
  std::pair<const DataStage*, const SourceUse*> last;
  for (const DataStage& stage : stages) {
    int64_t seen = 0;
    for (const SourceUse& use : stage.sources) {
      if (use.identity == identity && seen++ == occurrence) last = {&stage, &use};
    }
  }
  return last;
}

}  // namespace

std::string DataContext::cache() const { return cache_folder.value_or(user_cache_folder() + "/braid/data"); }

RunData::RunData(std::vector<DataSource> from, DatasetPointer held_out)
    : sources(std::move(from)), validation(std::move(held_out)) {
  double total_weight = 0;
  for (const DataSource& source : sources) total_weight += source.weight;
  for (DataSource& source : sources) source.weight /= total_weight;
  training = blend_of(sources, stages.back());
}

void RunData::resume(std::vector<DataStage> saved) {
  stages = std::move(saved);
  training = blend_of(sources, stages.back());
}

// An epoch's windows are read in a shuffled order, so other windows cannot avoid just those that were read.
std::vector<std::string> RunData::begin_stage(std::vector<DataStage> saved, DataStage next) {
  std::vector<std::string> notes;
  next.sequence_length = uniform_length;
  for (const DataSource& source : sources) {
    SourceUse use{source.name, source.training->identity(), std::ssize(next.sources),
                  source.training->size()};
    const auto [stage, earlier] =
        last_use(saved, use.identity, std::ranges::count(next.sources, use.identity, &SourceUse::identity));
    if (earlier != nullptr && earlier->first + earlier->drawn > 0) {
      const int64_t used = earlier->first + earlier->drawn;
      const bool goes_on = stage->sequence_length == uniform_length && earlier->epoch == use.epoch;
      use.order = earlier->order;
      use.first = goes_on ? used : ceil_div(used, earlier->epoch) * use.epoch;
      notes.push_back(goes_on ? fmt::format("{} goes on after its first {} samples", source.name, used)
                              : fmt::format("{} is cut into other samples, so it begins a new epoch, after "
                                            "{:.3g} epochs; its tokens may come again",
                                            source.name,
                                            static_cast<double>(used) / static_cast<double>(earlier->epoch)));
    }
    next.sources.push_back(use);
  }
  saved.push_back(std::move(next));
  resume(std::move(saved));
  return notes;
}

std::vector<DataStage> RunData::stages_after(int64_t samples) const {
  std::vector<DataStage> all = stages;
  DataStage& last = all.back();
  last.sequence_length = uniform_length;
  const std::vector<int64_t> drawn = training->drawn_before(samples);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (i == last.sources.size())
      last.sources.push_back({sources[i].name, sources[i].training->identity(), static_cast<int64_t>(i),
                              sources[i].training->size()});
    last.sources[i].drawn = drawn[i];
  }
  return all;
}

}  // namespace braid

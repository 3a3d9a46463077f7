#include "megatron_core/data/next_stage.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>

#include "megatron_core/support/error.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

// The files of a source that have not been given to one of its parts yet.
class FilePool {
 public:
  explicit FilePool(const SourceFiles& files) : files_(files) {
    for (size_t i = 0; i < files.size(); ++i) left_.emplace(files[i].contents, i);
  }

  // Takes those of the files with these contents that are left, in that order.
  SourceFiles take_any(const std::vector<uint64_t>& contents) {
    SourceFiles taken;
    for (const uint64_t hash : contents) {
      const auto found = left_.lower_bound(hash);
      if (found == left_.end() || found->first != hash) continue;
      taken.push_back(files_[found->second]);
      left_.erase(found);
    }
    return taken;
  }

  // Takes them all, or none.
  SourceFiles take_all(std::vector<uint64_t> contents) {
    const std::vector<uint64_t> in_order = contents;
    std::ranges::sort(contents);
    return std::ranges::includes(std::views::keys(left_), contents) ? take_any(in_order) : SourceFiles();
  }

  SourceFiles rest() const {
    std::vector<size_t> numbers = transformed(left_, [](const auto& entry) { return entry.second; });
    std::ranges::sort(numbers);
    return transformed(numbers, [&](size_t number) { return files_[number]; });
  }

 private:
  const SourceFiles& files_;
  std::multimap<uint64_t, size_t> left_;
};

bool is_use_of(const SourceUse& use, const DataSource& source) {
  return use.identity ==
             (use.is_sampled ? source.training->sampled_identity() : source.training->identity()) ||
         (!use.files.empty() && use.files == contents_of(source.files));
}

// The samples of `use` that the epoch which was under way at its stage's end has yet to give.
int64_t left_in_epoch(const DataStage& stage, const SourceUse& use) {
  if (!use.is_part) {
    const int64_t used = use.first + use.drawn;
    return std::max(round_up(used, use.epoch), use.epoch) - used;
  }
  int64_t past_first_round = 0, round = 0;
  for (const SourceUse& part : stage.sources) {
    if (part.source != use.source) continue;
    past_first_round += part.drawn - part.pending;
    round += part.epoch;
  }
  return use.pending + ceil_div(std::max<int64_t>(past_first_round, 0), round) * use.epoch - use.drawn;
}

// A stage from before fingerprint method 3 lists no files. They are looked for under the names that it gives,
// and its identity confirms them.
void recall_files(SourceUse& use, const DataSource& source, bool is_latest_stage) {
  const auto is_named = [&](const std::string& name) {
    return (", " + use.name + ", ").find(", " + name + ", ") != std::string::npos;
  };
  SourceFiles named;
  std::ranges::copy_if(source.files, std::back_inserter(named),
                       [&](const SourceFile& file) { return is_named(file.entry) || is_named(file.path); });
  if (contents_of(named).empty()) return;
  if (named.size() < source.files.size() && is_use_of(use, source.part(named))) {
    use.files = contents_of(named);
    return;
  }
  const auto folder = std::ranges::adjacent_find(named, {}, &SourceFile::entry_number);
  if (folder == named.end() || !is_latest_stage) return;
  refuse(
      "{} has changed, and the checkpoint is from an earlier braid, which did not record its files. To go on "
      "where they were, resume for one step with the earlier files, and then begin the stage. To read all "
      "the "
      "files from the start, give them under another name",
      folder->entry);
}

class StagePlanner {
 public:
  StagePlanner(const std::vector<DataStage>& earlier, DataStage& next) : earlier_(earlier), next_(next) {}

  void add(const DataSource& source, int64_t number) {
    SourceUse whole = first_use(source, number);
    if (const auto before =
            last_use(source, std::ranges::count(next_.sources, whole.identity, &SourceUse::identity))) {
      go_on(whole, *before, true);
      next_.sources.push_back(whole);
    } else {
      add_in_parts(source, number);
    }
  }

  std::vector<std::string> notes;

 private:
  struct Before {
    const DataStage* stage;
    const SourceUse* use;
  };

  // A source that a blend lists twice counts as two, by `occurrence`.
  std::optional<Before> last_use(const DataSource& source, int64_t occurrence) const {
    std::optional<Before> last;
    for (const DataStage& stage : earlier_) {
      int64_t seen = 0;
      for (const SourceUse& use : stage.sources) {
        if (is_use_of(use, source) && seen++ == occurrence) last = {&stage, &use};
      }
    }
    return last;
  }

  // First come the groups of files that were read together, then what is left of groups that have lost a
  // file, and then the new files.
  void add_in_parts(const DataSource& source, int64_t number) {
    FilePool pool(source.files);
    for (const bool has_all_files : {true, false}) {
      for (const auto& stage : std::views::reverse(earlier_)) {
        for (const SourceUse& use : stage.sources) {
          const SourceFiles files = has_all_files ? pool.take_all(use.files) : pool.take_any(use.files);
          if (SourceUse* part = add_part(source, number, files)) go_on(*part, {&stage, &use}, has_all_files);
        }
      }
    }
    const SourceFiles rest = pool.rest();
    if (!next_.sources.empty() && next_.sources.back().source == number) {
      add_part(source, number, rest);
    } else {
      next_.sources.push_back(first_use(source, number));
    }
  }

  // Null if the files give no sample.
  SourceUse* add_part(const DataSource& source, int64_t number, const SourceFiles& files) {
    if (files.empty()) return nullptr;
    const bool is_part = contents_of(files) != contents_of(source.files);
    SourceUse use = first_use(is_part ? source.part(files) : source, number);
    if (is_part)
      use.name = files.front().path +
                 (files.size() > 1 ? " with " + count_of(std::ssize(files) - 1, "more file") : "");
    if (use.epoch == 0) {
      notes.push_back(use.name + " has less than one sample, and is left out of this stage");
      return nullptr;
    }
    use.is_part = is_part;
    use.order = std::ssize(next_.sources);
    return &next_.sources.emplace_back(std::move(use));
  }

  // An epoch's samples are read in a shuffled order, so other samples cannot avoid just those that were read.
  void go_on(SourceUse& use, Before before, bool has_all_files) {
    const auto [stage, earlier] = before;
    const int64_t used = earlier->first + earlier->drawn;
    if (used == 0) return;
    use.order = earlier->order;
    if (has_all_files && stage->sequence_length == next_.sequence_length && earlier->epoch == use.epoch) {
      use.first = used;
      use.pending = left_in_epoch(*stage, *earlier);
      notes.push_back(fmt::format("{} goes on after its first {} samples", use.name, used));
      return;
    }
    use.first = ceil_div(used, earlier->epoch) * use.epoch;
    use.pending = 0;
    notes.push_back(fmt::format(
        "{} {}, so it begins a new epoch, after {:.3g} epochs; its tokens may come again", use.name,
        has_all_files ? "is cut into other samples" : "was shuffled with files that it is now without",
        static_cast<double>(used) / static_cast<double>(earlier->epoch)));
  }

  const std::vector<DataStage>& earlier_;
  DataStage& next_;
};

}  // namespace

SourceUse first_use(const DataSource& source, int64_t number) {
  return {.name = source.name,
          .identity = source.training->identity(),
          .order = number,
          .epoch = source.training->size(),
          .source = number,
          .files = contents_of(source.files),
          .pending = source.training->size()};
}

DataSource part_for(const SourceUse& use, const DataSource& source) {
  if (const SourceFiles files = FilePool(source.files).take_all(use.files); !files.empty()) {
    if (DataSource part = source.part(files); part.training->size() == use.epoch) return part;
  }
  refuse(
      "this data stage reads {} as a part of {}, and those files have changed; restore them, or raise "
      "trainer.data_stage",
      use.name, source.name);
}

std::vector<std::string> continue_sources(std::vector<DataStage>& earlier,
                                          const std::vector<DataSource>& sources, DataStage& next) {
  for (DataStage& stage : earlier) {
    for (SourceUse& use : stage.sources) {
      const auto is_this = [&](const DataSource& source) { return is_use_of(use, source); };
      if (!use.is_sampled || std::ranges::any_of(sources, is_this)) continue;
      for (const DataSource& source : sources) {
        if (use.files.empty()) recall_files(use, source, &stage == &earlier.back());
      }
    }
  }
  StagePlanner planner(earlier, next);
  for (int64_t number = 0; number < std::ssize(sources); ++number) planner.add(sources[number], number);
  return std::move(planner.notes);
}

}  // namespace braid

#include "training/evaluation/benchmarks.h"

#include <cmath>

#include "parallel/comm/host_messages.h"

namespace braid {
namespace {

// Choices are short, so a sample has as many neighbours as fit in a training sample's length. Each is a
// segment with its own attention and positions.
class PackedChoices final : public Dataset {
 public:
  PackedChoices(const Benchmark& benchmark, const RunConfig& config)
      : choices_(benchmark.choices), prompts_(config.prompts()) {
    int64_t room = 0;
    for (int64_t index = 0; index < std::ssize(choices_); ++index) {
      if (tokens_of(index) > room) {
        packs_.push_back({index});
        room = config.longest_sequence();
      }
      packs_.back().end = index + 1;
      room -= tokens_of(index);
    }
  }

  int64_t size() const override { return std::ssize(packs_); }
  int64_t first_choice(int64_t pack) const { return packs_[pack].begin; }

  Sample sample(int64_t pack) const override {
    Sample all{.segment_starts = {}};
    for (int64_t index = packs_[pack].begin; index < packs_[pack].end; ++index) {
      const std::vector<int32_t> ids = prompts_.with_leading(choices_[index].ids);
      all.segment_starts.push_back(static_cast<int32_t>(all.ids.size()));
      for (int32_t place = 0; place + 1 < std::ssize(ids); ++place) {
        all.ids.push_back(ids[place]);
        all.positions.push_back(place);
        all.labels.push_back(place + 1 + choices_[index].scored >= std::ssize(ids) ? ids[place + 1]
                                                                                   : kUnscored);
      }
    }
    return all;
  }

  TokenCounts count(int64_t pack) const override {
    TokenCounts counts;
    for (int64_t index = packs_[pack].begin; index < packs_[pack].end; ++index)
      counts = {counts.tokens + tokens_of(index), counts.scored + choices_[index].scored};
    return counts;
  }

 private:
  int64_t tokens_of(int64_t index) const { return prompts_.leading + std::ssize(choices_[index].ids) - 1; }

  const std::vector<Benchmark::Choice>& choices_;
  VirtualPrompts prompts_;
  std::vector<Range> packs_;
};

// Collects the log-likelihood of each choice that this rank's micro-batches have.
struct Likelihoods final : RowLoss {
  Likelihoods(const PackedChoices& from, size_t choices) : packs(from), found(choices) {}

  void add(ScoredLogits& logits) override {
    const ScoredSegments segments = logits.by_segment(logits.log_probabilities());
    int64_t choice = 0;
    for (size_t i = 0; i < segments.samples.size(); ++i, ++choice) {
      if (i == 0 || segments.samples[i] != segments.samples[i - 1])
        choice = packs.first_choice(first_pack + segments.samples[i]);
      found.at(choice) = segments.sums[i];
    }
  }

  const PackedChoices& packs;
  int64_t first_pack = 0;  // of the global batch under way
  std::vector<double> found;
};

std::vector<double> log_likelihoods(Engine& engine, const RunConfig& config, const Benchmark& benchmark,
                                    Console& console) {
  const RankContext& context = engine.context();
  const PackedChoices packs(benchmark, config);
  const int64_t batch = config.trainer.global_batch_size;
  Likelihoods likelihoods(packs, benchmark.choices.size());
  for (int64_t& first = likelihoods.first_pack; first < packs.size(); first += batch) {
    if (context.groups.world().rank() == 0)
      console.progress_bar("scoring " + benchmark.name,
                           static_cast<double>(first) / static_cast<double>(packs.size()));
    engine.forward(packs, block_at(first, batch, packs.size()), likelihoods);
  }
  // One rank has each number and the others have zeros, so the sum is exact.
  std::vector<double>& found = likelihoods.found;
  if (context.groups.tensor().rank() != 0 || context.groups.context().rank() != 0)
    std::ranges::fill(found, 0);
  sum_numbers(context.groups.world(), context.device, found.data(), std::ssize(found));
  return found;
}

// Of equal choices, the first is picked.
double share_right(const Benchmark& benchmark, const std::vector<double>& merits) {
  if (std::ranges::any_of(merits, [](double merit) { return std::isnan(merit); })) return NAN;
  const auto right = std::ranges::count_if(benchmark.questions, [&](const Benchmark::Question& question) {
    const auto own = std::span(merits).subspan(question.choices.begin, question.choices.size());
    return std::ranges::max_element(own) - own.begin() == question.label;
  });
  return static_cast<double>(right) / static_cast<double>(benchmark.questions.size());
}

}  // namespace

BenchmarkScores score_benchmarks(Engine& engine, const RunConfig& config,
                                 std::span<const Benchmark> benchmarks, Console& console) {
  BenchmarkScores scores;
  for (const Benchmark& benchmark : benchmarks) {
    std::vector<double> merits = log_likelihoods(engine, config, benchmark, console);
    scores[benchmark.name]["acc"] = share_right(benchmark, merits);
    for (size_t i = 0; i < merits.size(); ++i)
      merits[i] /= static_cast<double>(benchmark.choices[i].characters);
    scores[benchmark.name]["acc_norm"] = share_right(benchmark, merits);
  }
  return scores;
}

}  // namespace braid

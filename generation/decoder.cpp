#include "generation/decoder.h"

#include <algorithm>
#include <list>

#include "megatron_core/autograd/key_value_cache.h"
#include "megatron_core/module/fixed_weights.h"
#include "megatron_core/support/error.h"
#include "models/outline.h"

namespace braid {
namespace {

// These two bound the memory of a pass and of the caches. One request alone may exceed them.
constexpr int64_t kMostPassTokens = 2048, kMostLiveTokens = 32768;

class Decoder {
 public:
  Decoder(Module& model, int64_t longest, Device& device, const PassOptions& options,
          std::span<const Request> requests, const Decoding& decoding)
      : model_(model),
        longest_(longest),
        device_(device),
        options_(options),
        requests_(requests),
        decoding_(decoding) {}

  void run() {
    for (admit(); !live_.empty(); admit()) {
      const std::vector<float> logits = next_logits();
      const size_t width = logits.size() / live_.size();
      auto sequence = live_.begin();
      for (size_t first = 0; first < logits.size(); first += width)
        sequence = extend(*sequence, std::span(logits).subspan(first, width)) ? std::next(sequence)
                                                                              : live_.erase(sequence);
    }
  }

 private:
  struct Sequence {
    size_t index = 0;
    std::vector<int32_t> fresh;  // the tokens that the cache has yet to see
    int64_t seen = 0;
    int64_t generated = 0;
    SequenceCache cache;
  };

  int64_t longest_of(size_t index) const {
    const Request& request = requests_[index];
    return std::ssize(request.prompt) + std::min(request.most_tokens, longest_);
  }

  void admit() {
    int64_t pass_tokens = std::ssize(live_), live_tokens = 0;
    for (const Sequence& sequence : live_) live_tokens += longest_of(sequence.index);
    for (; next_ < requests_.size() && std::ssize(live_) < decoding_.batch_size; ++next_) {
      pass_tokens += std::ssize(requests_[next_].prompt);
      live_tokens += longest_of(next_);
      if (!live_.empty() && (pass_tokens > kMostPassTokens || live_tokens > kMostLiveTokens)) return;
      if (Sequence sequence{next_, requests_[next_].prompt}; has_room(sequence))
        live_.push_back(std::move(sequence));
    }
  }

  // Reports the end of a sequence that has no room for another token.
  bool has_room(const Sequence& sequence) const {
    const bool has_all = sequence.generated >= requests_[sequence.index].most_tokens;
    if (!has_all && sequence.seen + std::ssize(sequence.fresh) <= longest_) return true;
    decoding_.on_end(sequence.index, has_all ? Decoding::End::MostTokens : Decoding::End::LastPosition);
    return false;
  }

  // A row for each live sequence.
  std::vector<float> next_logits() {
    std::vector<Sample> samples;
    KeyValueCache cache;
    Range rows;
    for (Sequence& sequence : live_) {
      const int64_t count = std::ssize(sequence.fresh);
      Sample& sample =
          samples.emplace_back(Sample::of(std::exchange(sequence.fresh, {}), std::vector(count, kUnscored)));
      sample.labels.back() = 0;
      for (int32_t& position : sample.positions) position += static_cast<int32_t>(sequence.seen);
      sequence.seen += count;
      sequence.cache.begin_pass();
      rows = {rows.end, rows.end + count};
      cache.sequences.push_back({rows, &sequence.cache});
    }
    const MicroBatch batch = make_micro_batch(samples, 0, 1);
    options_.cache = &cache;
    Pass pass(device_, batch, options_);
    return device_.download(model_.forward(pass, {}).value);
  }

  // Returns whether the sequence goes on.
  bool extend(Sequence& sequence, std::span<const float> logits) const {
    const RandomKey key = RandomKey{decoding_.seed}.derive(requests_[sequence.index].number);
    const int32_t token = sample_token(logits, decoding_.sampling, key.derive(sequence.generated++));
    if (std::ranges::count(requests_[sequence.index].stop_tokens, token) > 0) {
      decoding_.on_end(sequence.index, Decoding::End::Stop);
      return false;
    }
    decoding_.on_token(sequence.index, token);
    sequence.fresh = {token};
    return has_room(sequence);
  }

  Module& model_;
  int64_t longest_;
  Device& device_;
  PassOptions options_;
  std::span<const Request> requests_;
  const Decoding& decoding_;
  std::list<Sequence> live_;
  size_t next_ = 0;  // the first request that has not begun
};

}  // namespace

void decode(const StageRecipe& recipe, const WeightSource& weights, const RankContext& context,
            const PassOptions& options, std::span<const Request> requests, const Decoding& decoding) {
  if (std::ranges::count_if(outline_of(recipe.model).linear_maps, &LinearMap::is_output_layer) != 1)
    refuse("generation needs a model with one OutputLoss");
  const auto model = make_stage(recipe, context.groups);
  const FixedWeights storage(model->parameters(), weights, context.device);
  Decoder(*model, recipe.model.longest_sequence(), context.device, options, requests, decoding).run();
}

}  // namespace braid

// Attention::prepare: cuts a batch of each kind that a load can bring, as a step would, and reports the
// paths.
#include <fmt/format.h>

#include "megatron_core/backend/cuda/attention.h"
#include "megatron_core/backend/cuda/blocked_attention.h"

namespace braid::cuda {

class Attention::Preparation {
 public:
  Preparation(Attention& attention, const AttentionLoad& load)
      : attention_(attention), load_(load), whole_(packed_shape(load)) {}

  std::string run() {
    const std::vector<int32_t> usual = equal_segments(load_.whole_samples, load_.longest);
    if (load_.whole_samples > 0 && may_be_dense(usual) && accepts(FusedForm::Dense, usual)) {
      attention_.usual_offsets_ = usual;
      fused_.push_back(fmt::format("whole samples of {} tokens", load_.longest));
      if (load_.is_alone) return "cuDNN's, for " + fused_.front() + (has_tiles_ ? ", in tiles" : "");
    }
    refusal_.clear();  // ragged plans take whole samples too
    const FusedForm form = attention_.ragged_form(whole_, load_.has_sinks);
    const int64_t untiled = prepare_short_segments(form);
    if (untiled < load_.longest) prepare_long_segments(form, untiled);

    std::string words;
    if (refusal_.empty()) {
      words = "cuDNN's, for every batch";
      if (untiled < load_.longest) words += fmt::format(", in tiles above {} tokens", untiled);
    } else {
      if (!load_.is_alone) reserve_for_blocked(attention_.queue_, load_, attention_.workspace_bytes_);
      if (!fused_.empty())
        words = fmt::format("cuDNN's for {}, and otherwise ", fmt::join(fused_, " and for "));
      words += "blocked, since " + refusal_;
    }
    if (form == FusedForm::Ragged) return words;
    return fmt::format("{}; a ragged call has at most {} segments, since with spare ones {}", words,
                       kFewSegments,
                       attention_.why_not_fused(kind_of(whole_, FusedForm::Ragged, load_.has_sinks)));
  }

 private:
  static std::vector<int32_t> equal_segments(int64_t count, int64_t length) {
    std::vector<int32_t> offsets(count + 1);
    for (int64_t segment = 0; segment <= count; ++segment)
      offsets[segment] = static_cast<int32_t>(segment * length);
    return offsets;
  }

  std::vector<FusedSlice> slices_of(FusedForm form, const std::vector<int32_t>& offsets) const {
    return cut_into_slices(whole_, form, offsets, attention_.workspace_bytes_);
  }

  bool accepts(FusedForm form, const std::vector<int32_t>& offsets) {
    for (const FusedSlice& slice : slices_of(form, offsets)) {
      if (const std::string refusal = attention_.refusal_of(slice, load_.has_sinks); !refusal.empty()) {
        if (attention_.told_) attention_.told_->insert(refusal);
        if (refusal_.empty()) refusal_ = refusal;
        return false;
      }
      has_tiles_ = has_tiles_ || slice.form == FusedForm::Tiled;
      if (!load_.is_alone) attention_.runner_.reserve(slice);
    }
    return true;
  }

  // Returns the length up to which a segment needs no tiles, or that of the load's last bucket.
  int64_t prepare_short_segments(FusedForm form) {
    int64_t untiled = 0, reach = 0;
    while (untiled < load_.longest) {
      const int64_t bucket = length_bucket(untiled + 1);
      if (slices_of(form, equal_segments(1, bucket)).front().form == FusedForm::Tiled) break;
      if (reach == untiled && accepts(form, equal_segments(kFewSegments + 1, bucket))) reach = bucket;
      untiled = bucket;
    }
    if (reach > 0) fused_.push_back(fmt::format("segments of up to {} tokens", reach));
    return untiled;
  }

  // The longest come first, so that the scratch memory grows at once.
  void prepare_long_segments(FusedForm form, int64_t untiled) {
    for (int64_t length = round_up(load_.longest, kScoreTile); length > untiled; length -= kScoreTile) {
      if (!accepts(form, equal_segments(1, length))) return;
    }
    fused_.push_back(fmt::format("segments of more than {} tokens", untiled));
  }

  Attention& attention_;
  const AttentionLoad& load_;
  FusedShape whole_;
  std::vector<std::string> fused_;  // the kinds of batch that are accepted
  std::string refusal_;             // the first
  bool has_tiles_ = false;
};

std::string Attention::prepare(const AttentionLoad& load) {
  if (!told_) told_.emplace();
  if (!is_invariant_) return Preparation(*this, load).run();
  if (!load.is_alone) reserve_for_blocked(queue_, load, workspace_bytes_);
  return "blocked, since cuDNN's bits could depend on the layout";
}

}  // namespace braid::cuda

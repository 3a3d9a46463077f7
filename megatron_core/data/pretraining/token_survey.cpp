#include "megatron_core/data/pretraining/token_survey.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <utility>

#include "megatron_core/io/json.h"

namespace braid {
namespace {

// Compilers make vector instructions of an inner loop with a fixed count, and not of std::ranges::max.
int32_t largest_of(std::span<const int32_t> ids) {
  std::array<int32_t, 8> lanes{};
  for (; ids.size() >= lanes.size(); ids = ids.subspan(lanes.size())) {
    for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = std::max(lanes[i], ids[i]);
  }
  for (const int32_t id : ids) lanes[0] = std::max(lanes[0], id);
  return std::ranges::max(lanes);
}

}  // namespace

Json survey_as_json(const TokenSurvey& survey) {
  return {{"hash", as_hex(survey.hash)},
          {"largest_id", survey.largest_id},
          {"largest_at", survey.largest_at},
          {"usual_last_id", survey.usual_last_id}};
}

TokenSurvey parse_survey(const Json& json) {
  return {from_hex(json.at("hash").get<std::string>()), json.at("largest_id"), json.at("largest_at"),
          json.at("usual_last_id")};
}

TokenSurveyor::TokenSurveyor() : document_hash_(XXH3_createState(), XXH3_freeState) {
  if (!document_hash_) throw std::bad_alloc();
  XXH3_64bits_reset(document_hash_.get());
}

void TokenSurveyor::append(std::span<const int32_t> ids) {
  if (ids.empty()) return;
  XXH3_64bits_update(document_hash_.get(), ids.data(), ids.size_bytes());
  const int32_t largest = largest_of(ids);
  if (largest > survey_.largest_id) {
    survey_.largest_id = largest;
    survey_.largest_at = tokens_ + (std::ranges::find(ids, largest) - ids.begin());
  }
  tokens_ += std::ssize(ids);
  last_id_ = ids.back();
}

void TokenSurveyor::end_document() {
  survey_.hash = Hash{survey_.hash}.then(static_cast<int64_t>(XXH3_64bits_digest(document_hash_.get()))).bits;
  XXH3_64bits_reset(document_hash_.get());
  if (last_id_ >= 0) ++documents_by_last_id_[std::exchange(last_id_, -1)];
}

TokenSurvey TokenSurveyor::result() const {
  TokenSurvey survey = survey_;
  int64_t documents = 0;
  for (const auto& [id, count] : documents_by_last_id_) documents += count;
  for (const auto& [id, count] : documents_by_last_id_) {
    if (2 * count > documents) survey.usual_last_id = id;
  }
  return survey;
}

}  // namespace braid

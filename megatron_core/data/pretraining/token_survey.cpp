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

TokenSurveyor::TokenSurveyor(int64_t first_document, int64_t first_token)
    : document_hash_(XXH3_createState(), XXH3_freeState), document_(first_document), tokens_(first_token) {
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
  const auto digest = static_cast<int64_t>(XXH3_64bits_digest(document_hash_.get()));
  survey_.hash += Hash{static_cast<uint64_t>(document_++)}.then(digest).bits;
  XXH3_64bits_reset(document_hash_.get());
  if (last_id_ < 0) return;
  ++filled_documents_;
  ++documents_by_last_id_[std::exchange(last_id_, -1)];
}

TokenSurvey TokenSurveyor::result() const {
  TokenSurvey survey = survey_;
  for (const auto& [id, count] : documents_by_last_id_) {
    if (2 * count > filled_documents_) survey.usual_last_id = id;
  }
  return survey;
}

Json TokenSurveyor::as_json() const {
  constexpr size_t kCommonest = 8;
  std::vector<std::pair<int32_t, int64_t>> last_ids(documents_by_last_id_.begin(),
                                                    documents_by_last_id_.end());
  std::ranges::stable_sort(last_ids, std::greater<>(), [](const auto& entry) { return entry.second; });
  last_ids.resize(std::min(last_ids.size(), kCommonest));
  return {{"survey", survey_as_json(survey_)}, {"documents", filled_documents_}, {"last_ids", last_ids}};
}

void TokenSurveyor::add(const Json& other) {
  const TokenSurvey part = parse_survey(other.at("survey"));
  survey_.hash += part.hash;
  if (part.largest_id > survey_.largest_id) {
    survey_.largest_id = part.largest_id;
    survey_.largest_at = part.largest_at;
  }
  filled_documents_ += other.at("documents").get<int64_t>();
  for (const Json& entry : other.at("last_ids"))
    documents_by_last_id_[entry.at(0).get<int32_t>()] += entry.at(1).get<int64_t>();
}

}  // namespace braid

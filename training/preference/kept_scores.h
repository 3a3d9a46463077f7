// The file in which a DPO run keeps its reference's scores, so that a resume need not compute them again.
#pragma once

#include <unordered_map>

#include "training/preference/dpo.h"

namespace braid {

// By the hash of each pair's tokens.
using ReferenceScores = std::unordered_map<uint64_t, PairReference>;

// `model` identifies the reference. A file that is absent, damaged or of another reference has no scores.
ReferenceScores read_scores(const std::string& path, uint64_t model);
void write_scores(const std::string& path, uint64_t model, const ReferenceScores& scores);

}  // namespace braid

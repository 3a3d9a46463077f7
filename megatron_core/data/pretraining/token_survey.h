// What one pass over all the tokens of a corpus finds: their hash, and what tells which tokenizer made them.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "megatron_core/io/json_fwd.h"
#include "megatron_core/support/hash.h"
#include "megatron_core/support/range.h"

struct XXH3_state_s;

namespace braid {

struct TokenSurvey {
  // Of the ids and of where each document ends, whatever type stores the ids. Checkpoints depend on it. It is
  // a sum over the documents, so that ranks can share them.
  uint64_t hash = 0;
  int64_t largest_id = -1;
  int64_t largest_at = 0;      // the position of the first token that has the largest id
  int64_t usual_last_id = -1;  // the id that ends more than half of the documents, or -1
};

Json survey_as_json(const TokenSurvey& survey);
TokenSurvey parse_survey(const Json& json);

class TokenSurveyor {
 public:
  // For the documents from that one on, whose first token has that position.
  explicit TokenSurveyor(int64_t first_document = 0, int64_t first_token = 0);

  // How a document is divided among the calls makes no difference.
  void append(std::span<const int32_t> ids);
  void end_document();
  TokenSurvey result() const;

  // What another surveyor needs of this one. Of the ids that end documents, it has only the commonest few.
  Json as_json() const;
  // Takes in another surveyor's `as_json`, of later documents than those so far.
  void add(const Json& other);

 private:
  std::shared_ptr<XXH3_state_s> document_hash_;
  TokenSurvey survey_;
  int64_t document_, tokens_;
  int64_t filled_documents_ = 0;
  int32_t last_id_ = -1;  // -1 while the document is empty
  std::map<int32_t, int64_t> documents_by_last_id_;
};

}  // namespace braid

#include "megatron_core/data/pretraining/shard_survey.h"

#include <algorithm>

#include "megatron_core/io/file_contents.h"
#include "megatron_core/io/json.h"

namespace braid {
namespace {

// The brief has each shard's prefix, and the number of the task that follows its last piece.
Errand::Task prepare_survey(const Json& brief) {
  return [prefixes = brief.at("prefixes").get<std::vector<std::string>>(),
          ends = brief.at("ends").get<std::vector<int64_t>>()](int64_t task) {
    const size_t number = std::ranges::upper_bound(ends, task) - ends.begin();
    const int64_t first = number == 0 ? 0 : ends[number - 1];
    const IndexedDataset shard(prefixes[number], IndexedDataset::Checks::Ends);
    return shard.survey(even_part(shard.documents(), ends[number] - first, task - first)).as_json();
  };
}

const Errand kSurvey("survey", prepare_survey);

// The pieces do not depend on the number of ranks. They are enough for the largest job, and few enough for
// the leader to add up.
void read_shards(const std::vector<SurveyedShard*>& shards, const std::string& name,
                 const DataContext& context) {
  constexpr int64_t kLeastPieceTokens = 1 << 18, kMostPieces = 1 << 16;
  int64_t tokens = 0;
  for (const SurveyedShard* shard : shards) tokens += shard->tokens->tokens();
  const int64_t piece_tokens = std::max(kLeastPieceTokens, tokens / kMostPieces);
  std::vector<std::string> prefixes, files;
  std::vector<int64_t> ends;
  int64_t tasks = 0;
  for (const SurveyedShard* shard : shards) {
    const IndexedDataset& pair = *shard->tokens;
    tasks += std::max<int64_t>(std::min(ceil_div(pair.tokens(), piece_tokens), pair.documents()), 1);
    ends.insert(ends.end(), tasks);
    prefixes.insert(prefixes.end(), pair.prefix());
    files.insert(files.end(), {pair.prefix() + ".bin", pair.prefix() + ".idx"});
  }
  const std::vector<Json> pieces = context.crew.share(
      {kSurvey, Json{{"prefixes", prefixes}, {"ends", ends}}, tasks, files,
       [&](double fraction) { context.console.progress_bar("hashing " + name, fraction); }});
  for (int64_t number = 0, task = 0; number < std::ssize(shards); ++number) {
    TokenSurveyor whole;
    for (; task < ends[number]; ++task) whole.add(pieces[task]);
    shards[number]->survey = whole.result();
  }
}

}  // namespace

std::vector<SurveyedShard> survey_shards(const Shards& shards, const std::string& name,
                                         const DataContext& context) {
  std::vector<SurveyedShard> all(shards.prefixes().size());
  std::vector<SurveyedShard*> unread;
  std::vector<Memo> memos;  // of the unread shards
  for (size_t number = 0; number < all.size(); ++number) {
    const std::string& prefix = shards.prefixes()[number];
    const std::vector<std::string> pair{prefix + ".bin", prefix + ".idx"};
    SurveyedShard& shard = all[number] = {&shards.shard(number), CorpusLabel::read(prefix)};
    if (shard.label && shard.label->stamp == stamp_of(pair)) {
      shard.survey = shard.label->survey;
    } else if (Memo memo(context.cache(), "tokens", pair); const std::optional<Json> kept = memo.recall()) {
      shard.survey = parse_survey(*kept);
    } else {
      unread.push_back(&shard);
      memos.push_back(std::move(memo));
    }
  }
  read_shards(unread, name, context);
  for (size_t number = 0; number < unread.size(); ++number)
    memos[number].keep(survey_as_json(unread[number]->survey));
  for (SurveyedShard& shard : all) {
    if (shard.label && shard.label->survey.hash != shard.survey.hash) shard.label.reset();
  }
  return all;
}

}  // namespace braid

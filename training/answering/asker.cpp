#include "training/answering/asker.h"

#include <algorithm>

#include "megatron_core/backend/operations.h"

namespace braid {

int64_t Asker::longest_sequence(const EncodedQuestion& question) const {
  const int64_t prompt = std::ssize(question.ids);
  return std::min(prompt + model.defaults().most_tokens(options.choices, prompt), model.longest_sequence());
}

GeneratorLimits Asker::limits_for(std::vector<int64_t> lengths) const {
  constexpr int64_t kPage = kernel::PageTable::kPageTokens;
  GeneratorLimits limits{.most_sequences = 0, .cache_tokens = 0};
  std::ranges::sort(lengths, std::greater<>());
  for (const int64_t length : lengths) {
    const int64_t sequences = std::min(options.samples, options.batch_size - limits.most_sequences);
    limits.most_sequences += sequences;
    limits.cache_tokens += sequences * ((length + kPage - 1) / kPage * kPage);
  }
  // A pass has room for a token of each sequence, and for prompts besides.
  limits.pass_tokens = std::max(limits.pass_tokens, 2 * limits.most_sequences);
  return limits;
}

void Asker::ask(AnswerQueue& queue, const EncodedQuestion& question, int64_t place, int64_t sample) const {
  Request request = model.request_for(question, options.choices);
  request.key = RandomKey{static_cast<uint64_t>(options.seed)}.derive(place).derive(sample);
  queue.add(std::move(request), model.answer_for(question, options.choices, options.keeps_special_tokens));
}

AnswerQueue::Ended Asker::stream(Service& service, const EncodedQuestion& question, int64_t place) const {
  AnswerQueue queue(service);
  ask(queue, question, place, 0);
  AnswerQueue::Ended answer = queue.follow(emit);
  if (answer.last == Token::End::LastPosition) {
    const int64_t longest = service.generator().longest_sequence();
    console.line(fmt::format("\nnote: stopped at the {}'s limit of {} tokens",
                             longest < model.longest_sequence() ? "cache" : "model", longest));
  }
  return answer;
}

}  // namespace braid

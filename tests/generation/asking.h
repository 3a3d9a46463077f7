// Requests for tiny models, and their answers.
#pragma once

#include "generation/generator.h"
#include "tests/support/tiny_run.h"

namespace braid::test {

using Answers = std::vector<std::vector<Token>>;

inline std::vector<int32_t> drawn_prompt(int64_t length, int64_t vocabulary, uint64_t seed) {
  std::vector<int32_t> prompt(length);
  for (int64_t i = 0; i < length; ++i)
    prompt[i] = static_cast<int32_t>(RandomKey{seed}.derive(i).bits % vocabulary);
  return prompt;
}

// A request joins at every `steps_apart`-th step, or if that is 0, once the one before has ended.
inline Answers answers_to(Generator& generator, std::span<const Request> requests, int steps_apart) {
  Answers answers(requests.size());
  std::map<RequestId, size_t> places;
  for (int step = 0; places.size() < requests.size() || !generator.is_idle(); ++step) {
    if (const size_t next = places.size();
        next < requests.size() && (steps_apart > 0 ? step % steps_apart == 0 : generator.is_idle()))
      places[generator.add(requests[next])] = next;
    for (const Token& token : generator.step()) answers[places.at(token.request)].push_back(token);
  }
  return answers;
}

// Everything about the tokens but their request's number, with every bit.
inline std::string described(const Answers& answers) {
  std::string text;
  for (const std::vector<Token>& answer : answers) {
    for (const Token& token : answer) {
      text += fmt::format("{}:{}:{}", token.id, static_cast<int>(token.end), token.log_probability);
      for (const auto& [id, value] : token.alternatives) text += fmt::format(",{}:{}", id, value);
      text += " ";
    }
    text += "\n";
  }
  return text;
}

}  // namespace braid::test

#include "training/answering/live_chat.h"

#include <unistd.h>

#include <iostream>

#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid {
namespace {

class LiveChat {
 public:
  LiveChat(const Asker& asker, Service& service) : asker_(asker), service_(service) {}

  void run() {
    if (is_typed_) asker_.console.line("Each line is a message. Ctrl-D ends the chat.");
    while (const std::optional<std::string> line = next_line()) {
      try {
        if (!trim(*line).empty()) answer(*line);
      } catch (const InputError& error) {
        // Someone at a terminal can try another message. A script must learn that it lacks an answer.
        if (!is_typed_) throw;
        asker_.console.line(fmt::format("the message is left out: {}", error.what()));
      }
    }
  }

 private:
  std::optional<std::string> next_line() const {
    if (is_typed_) std::cerr << "> " << std::flush;
    std::string line;
    if (!std::getline(std::cin, line)) {
      if (is_typed_) std::cerr << '\n';
      return std::nullopt;
    }
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }

  void answer(const std::string& message) {
    if (!is_utf8(message)) refuse("a message is not valid UTF-8");
    Conversation longer = conversation_;
    longer.add("user", asker_.model.message_for(message));
    const auto turn = static_cast<int64_t>(conversation_.messages.size() / 2);
    const AnswerQueue::Ended said = asker_.stream(service_, asker_.model.encode_chat(longer), turn);
    asker_.emit("\n");
    if (said.last == Token::End::MostTokens && said.finish_reason == "length")
      asker_.console.line("note: the answer was cut off by --max-new-tokens");
    longer.add("assistant", said.text);
    conversation_ = std::move(longer);
  }

  const Asker& asker_;
  Service& service_;
  bool is_typed_ = isatty(STDIN_FILENO) != 0;
  Conversation conversation_;
};

}  // namespace

void hold_chat(const Asker& asker) {
  // A model that cannot chat is refused before its weights are loaded.
  Conversation trial;
  trial.add("user", asker.model.message_for("Hi"));
  asker.model.encode_chat(std::move(trial));

  const int64_t longest = std::min(asker.model.longest_sequence(), GeneratorLimits().cache_tokens);
  asker.models.run(asker.limits_for({longest}), [&](Service& service) { LiveChat(asker, service).run(); });
}

}  // namespace braid

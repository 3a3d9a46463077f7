// One model that can be asked, as commands and the server see it: how texts become its prompts, and how a
// prompt becomes a request to the generator.
#pragma once

#include <functional>

#include "generation/text/answer_text.h"
#include "generation/text/generation_defaults.h"
#include "generation/text/typed_prompt.h"
#include "models/hf/stored_model.h"

namespace braid {

// What holds for every question that a TextModel encodes.
struct AskingOptions {
  QuestionDefaults defaults;
  bool chat = false;    // prompts and plain records are a user's messages
  bool is_raw = false;  // a prompt goes into no template that the model was tuned with
};

// Any number of threads may use one at once. Each `encode` throws InputError for what the model cannot take,
// such as a prompt that is too long for its positions, or a conversation if it has no chat template.
class TextModel : Pinned {
 public:
  struct Parts {
    std::string name;
    hf::StoredModel stored;
    std::shared_ptr<const Tokenizer> tokenizer;
    VirtualPrompts prompts;
    std::function<int(int64_t)> model_for;  // Request::model, for a sequence of at most this many tokens
  };

  explicit TextModel(Parts parts, AskingOptions options = {});

  const std::string& name() const { return parts_.name; }
  const Tokenizer& tokenizer() const { return *parts_.tokenizer; }
  const ChatTemplate& chat() const { return encoder_.chat(); }
  const ExampleFormat& format() const { return encoder_.format(); }
  const GenerationDefaults& defaults() const { return defaults_; }
  int64_t vocabulary_size() const { return format().vocabulary_size; }
  int64_t longest_sequence() const { return parts_.stored.model.longest_sequence(); }
  // Lines for the user, on the defaults that braid does not apply.
  std::vector<std::string> notes() const;

  // A text to continue as it stands, after any virtual tokens. A task has no such prompts, so the text fills
  // the task's one field, or is a JSON object of its several fields.
  EncodedQuestion encode_text(const std::string& text) const;
  // The same for token ids, to which no BOS is added. A task refuses them.
  EncodedQuestion encode_ids(const std::vector<int32_t>& ids) const;
  // Asks for the assistant's next turn. A task takes only a lone message of a user, as by `encode_text`.
  EncodedQuestion encode_chat(Conversation conversation) const;
  // A prompt in the form of the model's training examples: it fills the model's template or its task's, and
  // goes through the chat template if training's prompts did.
  EncodedQuestion encode_prompt(const TypedPrompt& prompt) const;
  // A record in any form of an example, with or without its answer.
  EncodedQuestion encode_record(Fields& record) const;
  // The user's message that `encode_prompt` makes of a text in a chat.
  std::string message_for(const std::string& text) const;

  // The caller adds the request's key, and any wish for log-probabilities.
  Request request_for(const EncodedQuestion& question, const GenerationChoices& choices) const;
  AnswerText answer_for(const EncodedQuestion& question, const GenerationChoices& choices,
                        bool keeps_special_tokens) const;

 private:
  bool has_tasks() const { return !format().prompts.tasks.empty(); }
  // Null if there are several, and none is chosen.
  const Task* chosen_task() const;
  EncodedQuestion ask_task(const Task& task, TaskFields fields) const;
  RecordForm filled_template(const TypedPrompt& prompt) const;
  EncodedQuestion checked(EncodedQuestion question) const;

  Parts parts_;
  AskingOptions options_;
  QuestionEncoder encoder_, raw_encoder_;
  bool fills_template_;  // a prompt goes into the model's prompt_template
  GenerationDefaults defaults_;
  std::vector<int32_t> stop_tokens_;
};

// The name under which one task of a table of prompts is asked.
inline std::string task_model_name(const std::string& model, const Task& task) {
  return model + "/" + task.name();
}

using TextModels = std::vector<std::unique_ptr<const TextModel>>;

}  // namespace braid

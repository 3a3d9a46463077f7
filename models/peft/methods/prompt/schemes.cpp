// The two schemes that put one prompt before every example: prompt tuning, which trains the prompt's vectors,
// and p-tuning, which trains an encoder that makes them.
#include "models/peft/methods/prompt/new_prompts.h"
#include "models/peft/methods/prompt/prompt_files.h"

namespace braid::peft {
namespace {

using prompt::EncoderConfig;
using prompt::kPromptSizeLimit;

// Only the finished vectors are stored, so the results of both schemes continue as plain prompts.
class LeadingPromptScheme : public Scheme {
 public:
  using Scheme::Scheme;

  MethodPointer restore(StoredAdapter& stored, const BaseModel& base, HostTensors& own) const final {
    return make_prompt_method(prompt::restore_leading(stored, base, own), base);
  }
};

class PromptScheme final : public LeadingPromptScheme {
 public:
  PromptScheme()
      : LeadingPromptScheme({.name = "prompt",
                             .section = "prompt_tuning",
                             .peft_type = "PROMPT_TUNING",
                             .learning_rate = 3e-2}) {}

  void declare(const SchemeKeys& keys) override {
    keys.fixed.key("virtual_tokens", tokens_, "The prompt's length. Default: that of init_text, else 20.")
        .at_least(1)
        .below(kPromptSizeLimit);
    keys.fixed.key("init_text", init_text_,
                   "The prompt starts as this text's embeddings, repeated. Default: at random.");
  }

  MethodPointer make(const BaseModel& base, const TokenizerSource& tokenizer) const override {
    constexpr int64_t kUsualLength = 20;
    const std::vector<int32_t> ids =
        init_text_ ? prompt::tokens_of(*init_text_, tokenizer(), base) : std::vector<int32_t>();
    prompt::PromptSpec spec{.scheme = traits.name};
    spec.add_leading(tokens_.value_or(init_text_ ? std::ssize(ids) : kUsualLength)).first_tokens = ids;
    return make_prompt_method(std::move(spec), base);
  }

 private:
  std::optional<int64_t> tokens_;
  std::optional<std::string> init_text_;
};

class PTuningScheme final : public LeadingPromptScheme {
 public:
  PTuningScheme()
      : LeadingPromptScheme({.name = "ptuning",
                             .section = "p_tuning",
                             .peft_type = "P_TUNING",
                             .learning_rate = 1e-3,
                             .restored_as = "prompt"}) {}

  void declare(const SchemeKeys& keys) override {
    keys.fixed.key("virtual_tokens", tokens_, "The prompt's length.").at_least(1).below(kPromptSizeLimit);
    const config::Section widths = encoder_.with_encoder(keys.fixed);
    widths.key("embedding_dim", encoder_.embedding_width, "Width of the encoder's input.")
        .at_least(1)
        .below(kPromptSizeLimit);
    widths.key("bottleneck_dim", encoder_.hidden, "Width inside the encoder.")
        .at_least(1)
        .below(kPromptSizeLimit);
    encoder_.declare(keys.fixed);
  }

  MethodPointer make(const BaseModel& base, const TokenizerSource& /*tokenizer*/) const override {
    prompt::PromptSpec spec{.scheme = traits.name};
    spec.add_leading(tokens_).encoder = encoder_.checked();
    return make_prompt_method(std::move(spec), base);
  }

 private:
  int64_t tokens_ = 10;
  EncoderConfig encoder_{.kind = EncoderConfig::Kind::GeluMlp, .hidden = 1024, .embedding_width = 1024};
};

}  // namespace

std::shared_ptr<Scheme> prompt_scheme() { return std::make_shared<PromptScheme>(); }
std::shared_ptr<Scheme> p_tuning_scheme() { return std::make_shared<PTuningScheme>(); }

}  // namespace braid::peft

#include "generation/server/answers/answer_parser.h"

#include "generation/server/answers/forms.h"
#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

class PlainParser final : public AnswerParser {
 public:
  void add(std::string_view text, AnswerParts& parts) override { parts.content += text; }
  void add_mark(std::string_view mark, AnswerParts& parts) override {
    if (mark != kPythonTag) add(mark, parts);
  }
  void finish(AnswerParts& /*parts*/) override {}
};

std::unique_ptr<AnswerParser> calls_parser(AnswerForm form, const OfferedTools& tools) {
  if (form == AnswerForm::Plain || tools.empty()) return std::make_unique<PlainParser>();
  return form == AnswerForm::Tagged ? tagged_parser(tools) : llama_parser(tools);
}

}  // namespace

std::vector<std::string_view> marks_of(AnswerForm form) {
  switch (form) {
    case AnswerForm::Plain: return {kThinkOpen, kThinkClose};
    case AnswerForm::Tagged: return {kThinkOpen, kThinkClose, kCallOpen, kCallClose};
    case AnswerForm::Llama: return {kThinkOpen, kThinkClose, kPythonTag};
    case AnswerForm::Harmony: break;
  }
  return {kStartMark, kChannelMark, kConstrainMark, kMessageMark, kEndMark, kCallMark, kReturnMark};
}

std::unique_ptr<AnswerParser> make_parser(AnswerForm form, const OfferedTools& tools,
                                          std::string_view prompt_end) {
  if (form == AnswerForm::Harmony) return harmony_parser(tools);
  return reasoning_parser(calls_parser(form, tools), trim(prompt_end).ends_with(kThinkOpen));
}

}  // namespace braid::server

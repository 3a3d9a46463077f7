#include "generation/server/answers/model_form.h"

#include "megatron_core/text/chat/conversation.h"

namespace braid::server {
namespace {

ModelForm with_marks(AnswerForm form, const Tokenizer& tokenizer) {
  ModelForm found{form};
  for (const std::string_view mark : marks_of(form)) {
    for (const AddedToken& token : tokenizer.parts().added) {
      if (token.special && token.text == mark) found.marks[token.id] = mark;
    }
  }
  return found;
}

// The tokens of the assistant's turn. None if the template has no place for tools or calls.
std::vector<int32_t> written_call(const ChatTemplate& chat, const ToolCall& call) {
  Conversation trial{.tools =
                         OrderedJson::parse(R"([{"type": "function", "function": {"description": "Finds.",
      "parameters": {"type": "object", "properties": {"word": {"type": "string", "description": "Which."}},
                     "required": ["word"]}}}])")};
  trial.tools[0]["function"]["name"] = call.name;
  trial.add("user", "Hello");
  trial.add("assistant", "");
  const OrderedJson function{{"name", call.name}, {"arguments", OrderedJson::parse(call.arguments)}};
  trial.messages[1]["tool_calls"].push_back(
      {{"id", "123456789"}, {"type", "function"}, {"function", function}});
  try {
    std::set<std::string> notes;
    std::vector<int32_t> labels = chat.example(trial, notes).labels;
    std::erase_if(labels, [](int32_t label) { return label < 0; });
    return labels;
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace

ModelForm find_form(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  const ToolCall call{"find", R"({"word":"river"})"};
  const OfferedTools tools{{call.name, {}}};
  const std::vector<int32_t> tokens = written_call(chat, call);
  for (const AnswerForm form : {AnswerForm::Tagged, AnswerForm::Harmony, AnswerForm::Llama}) {
    ModelForm tried = with_marks(form, tokenizer);
    const std::unique_ptr<AnswerParser> parser = make_parser(form, tools, "");
    AnswerParts parts;
    for (const int32_t id : tokens) {
      if (tried.marks.contains(id)) parser->add_mark(tried.marks.at(id), parts);
      if (!tokenizer.is_special(id)) parser->add(tokenizer.bytes_of(id), parts);
    }
    parser->finish(parts);
    if (parts.calls == std::vector{call}) return tried;
  }
  return with_marks(AnswerForm::Plain, tokenizer);
}

}  // namespace braid::server

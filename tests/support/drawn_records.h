// Draws a chat template, some settings, and one exchange in one of the forms of a record: as an example, as a
// preference pair, and as a question with no answer.
#pragma once

#include <array>
#include <random>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"

namespace braid::test {

// Templates of different habits. Their markers are the special tokens <|end|>, <|user|> and <|tool|>.
inline std::vector<std::string> drawn_templates() {
  const auto with = [](const std::string& turn, const std::string& prompt) {
    const std::string words =
        "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | "
        "tojson "
        "}}{% endfor %}";
    return "{{ tools | tojson if tools }}{% for m in messages %}" + replace_all(turn, "WORDS", words) +
           "{% endfor %}{% if add_generation_prompt %}" + prompt + "{% endif %}";
  };
  return {
      with("{{ m.role }}:WORDS<|end|>;", "assistant:"),
      // The next role's marker ends a turn, as in GLM.
      with("{{ {'assistant': '=', 'tool': '<|tool|>'}.get(m.role, '<|user|>') }}WORDS", "="),
      // A turn is closed only when another follows, as in Apertus.
      with("{{ m.role }}:WORDS{{ '<|end|>' if not loop.last or m.role != 'assistant' }}", "assistant:"),
      // Plain text, with no stop token.
      with("{{ m.role }}: WORDS.;", "assistant: "),
      // The prompt opens a block for reasoning, which a written answer does not have.
      with("{{ m.role }}>WORDS<|end|>", "assistant><think>"),
      with(
          "{{ m.role }}:{% if m.role == 'assistant' %}{% generation %}WORDS<|end|>{% endgeneration %}{% else "
          "%}WORDS<|end|>{% endif %};",
          "assistant:")};
}

// Each word that must be scored has a Z, and each word that must not has a Q.
struct DrawnRecords {
  std::string chat_template;
  std::optional<bool> applies_chat_template, add_bos;
  std::optional<std::string> prompt_template;
  OrderedJson example;
  OrderedJson pair;      // null under a prompt_template, which pairs do not have
  OrderedJson question;  // the example without its last answer
  int64_t scored_words = 0;

  explicit DrawnRecords(std::mt19937_64& random) {
    const auto below = [&](size_t count) { return random() % count; };
    const auto word = [&](const std::string& letter) {
      return letter + std::vector<std::string>{"x", " é😀", "'s {{ y }}", "\n1", "\"b\""}[below(5)];
    };
    const auto said = [](const char* role, const std::string& text) {
      return OrderedJson{{"role", role}, {"content", text}};
    };
    const auto maybe = [&] { return below(2) == 0 ? std::nullopt : std::optional(below(2) == 0); };
    chat_template = drawn_templates()[below(drawn_templates().size())];
    add_bos = maybe();
    const std::string asked = word("Q") + (below(3) == 0 ? " " : ""), answer = word("Z");
    scored_words = 1;
    if (below(3) == 0) question["system"] = word("Q");

    if (const size_t form = below(7); form < 4) {
      applies_chat_template = maybe();
      if (form == 3) prompt_template = "Ask {q}\nSay: {a}";
      if (form == 3) question = {};
      question[std::array{"input", "prompt", "instruction", "q"}[form]] = asked;
      example = pair = question;
      example[std::array{"output", "completion", "output", "a"}[form]] = answer;
      pair.update({{"chosen", answer}, {"rejected", "Zno"}});
      if (form == 3) pair = {};
      return;
    }

    OrderedJson before = OrderedJson::array(), reply = OrderedJson::array();
    for (size_t turn = below(3); turn > 0; --turn) {
      before.push_back(said("user", word("Q")));
      before.push_back(said("assistant", word("Q")));
      before.back()[below(2) == 0 ? "weight" : "train"] = 0;
    }
    before.push_back(said("user", asked));
    if (below(2) == 0) {
      question["tools"] = OrderedJson::parse(R"([{"name": "f", "description": "Q"}])");
      reply.push_back(said("assistant", ""));
      reply.back()["tool_calls"].push_back({{"function", {{"name", "f"}, {"arguments", {{"x", "Z"}}}}}});
      reply.push_back(said("tool", word("Q")));
      ++scored_words;
    }
    const auto joined = [](OrderedJson first, const OrderedJson& second) {
      first.insert(first.end(), second.begin(), second.end());
      return first;
    };
    // A table holds a list as text.
    const bool is_in_cells = below(3) == 0;
    const auto field = [&](const OrderedJson& list) {
      return is_in_cells ? OrderedJson(list.dump(1)) : list;
    };
    const OrderedJson asked_so_far = joined(before, reply),
                      other = OrderedJson::array({said("assistant", "Zno")});
    reply.push_back(said("assistant", answer));
    example = pair = question;
    const char* name = below(2) == 0 ? "prompt" : "messages";
    question[name] = field(asked_so_far);
    example.update(below(2) == 0 ? OrderedJson{{"messages", field(joined(before, reply))}}
                                 : OrderedJson{{"prompt", field(before)}, {"completion", field(reply)}});
    pair.update(below(2) == 0
                    ? OrderedJson{{name, field(before)}, {"chosen", field(reply)}, {"rejected", field(other)}}
                    : OrderedJson{{"chosen", field(joined(before, reply))},
                                  {"rejected", field(joined(before, other))}});
  }

  std::string described() const {
    return fmt::format("{}\napply_chat_template {}, add_bos {}\n{}\n{}\n{}", chat_template,
                       applies_chat_template ? int{*applies_chat_template} : -1, add_bos ? int{*add_bos} : -1,
                       example.dump(), pair.dump(), question.dump());
  }
};

}  // namespace braid::test

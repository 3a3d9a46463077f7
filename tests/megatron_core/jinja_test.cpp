#include "megatron_core/text/jinja/jinja.h"

#include "megatron_core/io/json.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

std::string render(const std::string& source) {
  const auto messages =
      OrderedJson::parse(R"([{"role": "user", "content": " hé "}, {"z": 1, "a": [true, null, "it's"]}])");
  const auto as_text = [](const std::string& chars) { return jinja::Text{chars}; };
  return jinja::Template(source).render({{"messages", jinja::Value::from_json(messages, as_text)}}).chars;
}

TEST(Jinja, TrimsWhiteSpaceAsTransformersHasIt) {
  EXPECT_EQ(render("a\n  {% if true %}\n  b {{ 1 }}\n  {% endif %}\nc\n"), "a\n  b 1\nc");
  EXPECT_EQ(render("a \n {{- 1 -}} \n b {# gone #}\nc {#- gone -#} d"), "a1b cd");
}

TEST(Jinja, EvaluatesAsPythonDoes) {
  EXPECT_EQ(render("{{ 'a' + messages[0].content | trim + 'b' }}|{{ messages[0]['content'][::-1] }}|{{ -7 // "
                   "2 }} {{ -7 % 2 }}"),
            "ahéb| éh |-4 1");
  EXPECT_EQ(render("{{ messages[-1] }} {{ messages[1] | tojson }}"),
            R"({'z': 1, 'a': [True, None, "it's"]} {"z": 1, "a": [true, null, "it's"]})");
  EXPECT_EQ(render("{{ nothing }}{{ '' or 'x' }} {{ not nothing is defined }} {{ 'z' not in messages[1] }} "
                   "{{ 1 if [] else 2 }}"),
            "x True False 2");
  EXPECT_EQ(
      render(
          R"({{ 'a<b>\nc<b>'.split('<b>')[1].lstrip('\n') ~ messages | selectattr('role', 'eq', 'user') | list | length }})"),
      "c1");
}

TEST(Jinja, LoopsHaveTheirOwnScopeWhichOnlyANamespaceOutlives) {
  EXPECT_EQ(render("{% set n = 0 %}{% set ns = namespace(n=0) %}{% for i in range(9) if i is odd %}{% if i > "
                   "5 %}{% break %}{% endif %}"
                   "{% set n = i %}{% set ns.n = ns.n + i %}{{ loop.index }}{% endfor %} {{ n }} {{ ns.n }}"),
            "123 0 9");
}

TEST(Jinja, HasMacrosAndBlocksOfText) {
  EXPECT_EQ(
      render(
          "{% macro down(n, end='!') %}{{ n ~ down(n - 1, end=end) if n else end }}{% endmacro %}"
          "{% set text | upper %}a{{ down(2) }}{% endset %}{{ text }} {% filter trim %} b {% endfilter %}"),
      "A21! b");
}

TEST(Jinja, MarksFollowTheTextThatTheyCameWith) {
  jinja::Text given{" a\"b/c "};
  given.mark(7);
  const jinja::Text text =
      jinja::Template("<{% generation %}{{ (x | trim).split('/')[0] | upper | tojson }}{% endgeneration %}>")
          .render({{"x", given}});
  EXPECT_EQ(text.chars, R"(<"A\"B">)");
  ASSERT_EQ(text.marks.size(), 2);
  EXPECT_EQ(std::tuple(text.marks[0].begin, text.marks[0].end, text.marks[0].origin), std::tuple(2, 6, 7));
  EXPECT_EQ(std::tuple(text.marks[1].begin, text.marks[1].end, text.marks[1].origin),
            std::tuple(1, 7, jinja::kGenerated));
}

TEST(Jinja, RefusesWhatItLacksAndWhatNeverEnds) {
  const auto refused = [](const std::string& source, const std::string& reason) {
    return refuses([&] { render(source); }, {reason});
  };
  EXPECT_TRUE(refused("{% include 'other' %}", "'include'"));
  EXPECT_TRUE(refused("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deeply"));
  EXPECT_TRUE(
      refused("{% set s = namespace() %}{% macro m() %}{% endmacro %}{% set s.x = m %}", "stores a macro"));
  EXPECT_TRUE(refused("{{ 'a' * 99999999999 }}", "too large"));
  EXPECT_TRUE(refused("{{ 1 | wordwrap }}", "'wordwrap'"));
  EXPECT_TRUE(refused("{{ 'a' + nothing }}", "not defined"));
  EXPECT_TRUE(refused("{{ raise_exception('no system') }}", "no system"));
  EXPECT_TRUE(refused("{% if true %}", "endif"));
  EXPECT_TRUE(refused("{{ 'open", "never closed"));
  EXPECT_TRUE(refused("{{ " + std::string(100'000, '(') + " }}", "levels"));
  EXPECT_TRUE(refused("{{ range(99999999999) }}", "too large"));
  const auto looping = [](const std::string& step) {
    return "{% set s = namespace(x='a') %}{% for i in range(9999) %}{% set s.x = " + step + " %}{% endfor %}";
  };
  // The doubling list has long leaves, so that even a slow build reaches the size limit before the time
  // limit.
  for (const char* step : {"[s.x]", "[s.x, s.x, range(999) | join(',')]", "(s.x ~ s.x) | replace('a', s.x)",
                           "range(999) | join(s.x)"})
    EXPECT_TRUE(refused(looping(step), "too large")) << step;
  EXPECT_THROW(render("{% for i in range(99999) %}{% for j in range(99) %}{% set x = range(99999) %}{% "
                      "endfor %}{% endfor %}"),
               jinja::Runaway);
  EXPECT_TRUE(refused("a{% break %}b", "outside a loop"));
  for (const char* form : {"1.5 | round(0, 'ceil')", "'ab'.startswith('b', 1)", "'%5s' % 1"})
    EXPECT_TRUE(refused(fmt::format("{{{{ {} }}}}", form), "in this form"));
}

TEST(Jinja, AgreesWithJinjaInItsCorners) {
  EXPECT_EQ(render("{% if true %}\r\na\rb\r\n{% endif %}"), "a\nb\n");
  EXPECT_EQ(render("{{ 'tool_call x-y' | title }} {{ 'tool_call'.title() }}"), "Tool_call X-Y Tool_Call");
  EXPECT_EQ(render("{{ range(0, 1000000, 500000) | list }} {{ messages[1] | first }} {{ 'hé' | length }}"),
            "[0, 500000] z 2");
}

}  // namespace
}  // namespace braid::test

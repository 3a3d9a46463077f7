#include "megatron_core/text/jinja/jinja.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "megatron_core/support/error.h"

namespace braid::jinja {

namespace {

// The CPU seconds that this thread has used. Time spent suspended, or waiting for a core, does not count.
double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

struct Template::Output {
  enum class Jump { None, Break, Continue };

  std::string text;
  Jump jump = Jump::None;
  int64_t turns = 0;
  double started = thread_seconds();

  void check_limits() const {
    constexpr double kMostSeconds = 5;  // a real template takes milliseconds
    if (text.size() > kLongestText) refuse("it writes more than {} MB", kLongestText >> 20);
    if (thread_seconds() - started > kMostSeconds) refuse("it works for more than {} s", kMostSeconds);
  }
};

namespace {

using Statement = Template::Statement;
using Output = Template::Output;
using Jump = Output::Jump;

constexpr int64_t kMostTurns = 100 * kMostItems;

struct Loop {
  std::vector<std::string> names;
  Expression sequence, filter;
  Statement body, otherwise;

  Scope scope_for(Scope& outer, const Value& item) const {
    Scope scope{.outer = &outer};
    for (size_t i = 0; i < names.size(); ++i)
      scope.variables[names[i]] = names.size() == 1 ? item : item_of(item, make(i));
    return scope;
  }

  void operator()(Scope& outer, Output& output) const {
    std::vector<Value> items = items_of(sequence(outer));
    output.turns += std::ssize(items);
    if (output.turns > kMostTurns) refuse("it loops more than {} times", kMostTurns);
    std::erase_if(items, [&](const Value& item) {
      if (!filter) return false;
      output.check_limits();
      Scope scope = scope_for(outer, item);
      return !is_true(filter(scope));
    });
    if (items.empty() && otherwise) otherwise(outer, output);
    const size_t count = items.size();
    for (size_t i = 0; i < count; ++i) {
      Data loop{{"index0", i},           {"index", i + 1},  {"revindex0", count - i - 1},
                {"revindex", count - i}, {"first", i == 0}, {"last", i + 1 == count},
                {"length", count}};
      if (i > 0) loop["previtem"] = *items[i - 1];
      if (i + 1 < count) loop["nextitem"] = *items[i + 1];
      Scope scope = scope_for(outer, items[i]);
      scope.variables["loop"] = make(std::move(loop));
      body(scope, output);
      output.check_limits();
      if (std::exchange(output.jump, Jump::None) == Jump::Break) return;
    }
  }
};

class TemplateParser {
 public:
  explicit TemplateParser(std::string_view source) : tokens_(source) {}

  // Parses statements up to and including the word of a tag in `enders`, or without `enders` to the end.
  Statement block(std::initializer_list<std::string_view> enders) {
    ++depth_;
    std::vector<Statement> statements;
    const auto at_ender = [&] {
      return tokens_.at("{%") &&
             std::ranges::any_of(enders, [&](std::string_view word) { return tokens_.at(word, 1); });
    };
    while (tokens_.peek().kind != Token::Kind::End && !at_ender()) statements.push_back(statement());
    if (enders.size() > 0) {
      if (!tokens_.skip("{%")) refuse("it lacks an '{}'", *std::prev(enders.end()));
      ender_ = tokens_.take_name();
    }
    --depth_;
    return [statements = std::move(statements)](Scope& scope, Output& output) {
      for (size_t i = 0; i < statements.size() && output.jump == Jump::None; ++i) {
        statements[i](scope, output);
        output.check_limits();
      }
    };
  }

 private:
  Statement statement() {
    tokens_.restart_count(depth_);
    tokens_.count_construct();
    if (tokens_.peek().kind == Token::Kind::Text) {
      return [text = tokens_.take().text](Scope&, Output& output) { output.text += text; };
    }
    if (tokens_.skip("{{")) {
      const Expression value = parse_expression(tokens_);
      tokens_.expect("}}");
      return [value](Scope& scope, Output& output) { output.text += to_text(value(scope)); };
    }
    tokens_.expect("{%");
    Statement parsed = tag(tokens_.take_name());
    tokens_.expect("%}");
    return parsed;
  }

  Statement tag(const std::string& word) {
    if (word == "if") return branch();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "generation") return body({"endgeneration"});
    if (word != "break" && word != "continue") refuse("braid does not have the tag '{}' there", word);
    return [jump = word == "break" ? Jump::Break : Jump::Continue](Scope&, Output& output) {
      output.jump = jump;
    };
  }

  Statement body(std::initializer_list<std::string_view> enders) {
    tokens_.expect("%}");
    return block(enders);
  }

  Statement branch() {
    std::vector<std::pair<Expression, Statement>> arms;
    do {
      Expression condition = parse_expression(tokens_);
      arms.emplace_back(std::move(condition), body({"elif", "else", "endif"}));
    } while (ender_ == "elif");
    if (ender_ == "else") arms.emplace_back(nullptr, body({"endif"}));
    return [arms = std::move(arms)](Scope& scope, Output& output) {
      const auto taken = std::ranges::find_if(
          arms, [&](const auto& arm) { return !arm.first || is_true(arm.first(scope)); });
      if (taken != arms.end()) taken->second(scope, output);
    };
  }

  Statement loop() {
    Loop parsed;
    do {
      parsed.names.push_back(tokens_.take_name());
    } while (tokens_.skip(","));
    tokens_.expect("in");
    parsed.sequence = parse_expression(tokens_, false);
    if (tokens_.skip("if")) parsed.filter = parse_expression(tokens_);
    parsed.body = body({"else", "endfor"});
    if (ender_ == "else") parsed.otherwise = body({"endfor"});
    return parsed;
  }

  // Setting a namespace's field reaches the scope that has the namespace.
  Statement assignment() {
    const std::string name = tokens_.take_name();
    const std::string field = tokens_.skip(".") ? tokens_.take_name() : "";
    tokens_.expect("=");
    return [name, field, expression = parse_expression(tokens_)](Scope& scope, Output&) {
      const Value value = expression(scope);
      if (field.empty()) {
        scope.variables[name] = value;
        return;
      }
      Value* space = scope.find(name);
      if (space == nullptr || !defined(*space).is_object()) refuse("'{}' is not a namespace", name);
      Data fields = **space;
      fields.erase(field);
      if (value) fields[field] = *value;
      *space = make(std::move(fields));
    };
  }

  Tokens tokens_;
  std::string ender_;
  int depth_ = 0;
};

}  // namespace

Template::Template(std::string_view source) : body_(TemplateParser(source).block({})) {}

std::string Template::render(std::map<std::string, Value> variables) const {
  Scope scope{.variables = std::move(variables)};
  Output output;
  reading("the chat template cannot be rendered", [&] {
    body_(scope, output);
    if (output.jump != Output::Jump::None) refuse("it has a 'break' or 'continue' outside a loop");
  });
  return output.text;
}

}  // namespace braid::jinja

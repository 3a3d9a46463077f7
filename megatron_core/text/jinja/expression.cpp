#include "megatron_core/text/jinja/expression.h"

#include <algorithm>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/text/jinja/builtins.h"

namespace braid::jinja {
namespace {

using Kind = Token::Kind;
using ArgumentList = std::function<Arguments(Scope&)>;

Expression constant(const Value& value) {
  return [value](Scope&) { return value; };
}

Expression negated(Expression operand) {
  return [operand = std::move(operand)](Scope& scope) { return make(!is_true(operand(scope))); };
}

// The parser has one method for each level of precedence, loosest first.
class Parser {
 public:
  explicit Parser(Tokens& tokens) : tokens_(tokens) {}

  Expression conditional() {
    Expression value = disjunction();
    if (!tokens_.skip("if")) return value;
    const Expression condition = disjunction();
    const Expression other = tokens_.skip("else") ? conditional() : constant(nullptr);
    return [=](Scope& scope) { return is_true(condition(scope)) ? value(scope) : other(scope); };
  }

  Expression disjunction() { return short_circuit("or", &Parser::conjunction); }

 private:
  using Level = Expression (Parser::*)();

  Expression conjunction() { return short_circuit("and", &Parser::negation); }
  Expression negation() {
    tokens_.count_construct();
    return tokens_.skip("not") ? negated(negation()) : membership();
  }
  Expression membership() {
    Expression item = comparison();
    const bool negative = tokens_.at("in", 1) && tokens_.skip("not");
    if (!tokens_.skip("in")) return item;
    return [item, negative, container = comparison()](Scope& scope) {
      return make(contains(container(scope), item(scope)) != negative);
    };
  }
  Expression comparison() { return binary({"==", "!=", "<", "<=", ">", ">="}, &Parser::sum, false); }
  Expression sum() { return binary({"+", "-"}, &Parser::concatenation); }
  Expression concatenation() { return binary({"~"}, &Parser::product); }
  Expression product() { return binary({"*", "/", "//", "%"}, &Parser::filtered); }

  Expression short_circuit(std::string_view word, Level tighter) {
    Expression left = (this->*tighter)();
    while (tokens_.skip(word)) {
      left = [left, right = (this->*tighter)(), settles = word == "or"](Scope& scope) {
        const Value first = left(scope);
        return is_true(first) == settles ? first : right(scope);
      };
    }
    return left;
  }

  // Parses operators that chain from the left. Python's a < b < c is no such chain, so without `chains` a
  // second comparison is left unparsed, and is refused later.
  Expression binary(std::initializer_list<std::string_view> symbols, Level tighter, bool chains = true) {
    Expression left = (this->*tighter)();
    while (std::ranges::any_of(symbols, [&](std::string_view symbol) { return tokens_.at(symbol); })) {
      const std::string symbol = tokens_.take().text;
      left = [left, symbol, right = (this->*tighter)()](Scope& scope) {
        return apply_operator(symbol, left(scope), right(scope));
      };
      if (!chains) break;
    }
    return left;
  }

  Expression filtered() {
    const bool minus = tokens_.skip("-");
    Expression value = accessed();
    if (minus) value = [value](Scope& scope) { return apply_operator("-", make(0), value(scope)); };
    for (; tokens_.at("|") || tokens_.at("is"); tokens_.count_construct()) {
      const bool is_test = tokens_.take().text == "is";
      const bool negative = is_test && tokens_.skip("not");
      const std::string name = tokens_.take_name();
      value = [=, given = arguments()](Scope& scope) {
        if (is_test) return make(apply_test(name, value(scope), given(scope)) != negative);
        return apply_filter(name, value(scope), given(scope));
      };
    }
    return value;
  }

  Expression accessed() {
    Expression value = primary();
    for (tokens_.count_construct(); tokens_.at(".") || tokens_.at("["); tokens_.count_construct()) {
      if (tokens_.take().text == "[") {
        value = subscripted(value);
      } else if (const std::string name = tokens_.take_name(); tokens_.at("(")) {
        value = [value, name, given = arguments()](Scope& scope) {
          return call_method(name, value(scope), given(scope));
        };
      } else {
        value = [value, key = make(name)](Scope& scope) { return item_of(value(scope), key); };
      }
    }
    return value;
  }

  Expression subscripted(const Expression& value) {
    std::vector<Expression> parts;
    do {
      parts.push_back(tokens_.at(":") || tokens_.at("]") ? constant(nullptr) : conditional());
    } while (parts.size() < 3 && tokens_.skip(":"));
    tokens_.expect("]");
    if (parts.size() == 1)
      return [value, key = parts[0]](Scope& scope) { return item_of(value(scope), key(scope)); };
    parts.resize(3, constant(nullptr));
    return [value, parts](Scope& scope) {
      return slice_of(value(scope), parts[0](scope), parts[1](scope), parts[2](scope));
    };
  }

  Expression primary() {
    Token token = tokens_.take();
    if (token.kind == Kind::Name) return named(token.text);
    if (token.kind == Kind::Integer && parse_integer(token.text))
      return constant(make(parse_integer(token.text).value_or(0)));
    if (token.kind == Kind::String) {
      while (tokens_.peek().kind == Kind::String) token.text += tokens_.take().text;
      return constant(make(token.text));
    }
    if (token.text == "[") return list("]", {});
    if (token.text == "{") return map();
    if (token.text != "(") refuse("braid expects a value where it has '{}'", token.text);
    Expression inner = conditional();
    if (tokens_.skip(",")) return list(")", {inner});
    tokens_.expect(")");
    return inner;
  }

  Expression named(const std::string& name) {
    if (name == "true" || name == "True" || name == "false" || name == "False")
      return constant(make(lowercase(name) == "true"));
    if (name == "none" || name == "None") return constant(make(nullptr));
    if (tokens_.at("("))
      return [name, given = arguments()](Scope& scope) { return call_function(name, given(scope)); };
    if (is_function(name)) return constant(make(true));  // for `name is defined`
    return [name](Scope& scope) {
      const Value* found = scope.find(name);
      return found != nullptr ? *found : nullptr;
    };
  }

  // Calls `item` for each of the comma-separated items up to `closer`.
  void read_items(std::string_view closer, const std::function<void()>& item) {
    while (!tokens_.skip(closer)) {
      item();
      if (!tokens_.at(closer)) tokens_.expect(",");
    }
  }

  Expression list(std::string_view closer, std::vector<Expression> items) {
    read_items(closer, [&] { items.push_back(conditional()); });
    return [items](Scope& scope) {
      Data values = Data::array();
      for (const Expression& item : items) values.push_back(defined(item(scope)));
      return make(std::move(values));
    };
  }

  Expression map() {
    std::vector<std::pair<Expression, Expression>> entries;
    read_items("}", [&] {
      Expression key = conditional();
      tokens_.expect(":");
      entries.emplace_back(std::move(key), conditional());
    });
    return [entries](Scope& scope) {
      Data values = Data::object();
      for (const auto& [key, value] : entries) values[text_of(key(scope))] = defined(value(scope));
      return make(std::move(values));
    };
  }

  // Parses a call's arguments. The list is empty if no bracket follows.
  ArgumentList arguments() {
    std::vector<std::pair<std::string, Expression>> given;
    if (tokens_.skip("(")) {
      read_items(")", [&] {
        const std::string name = tokens_.at("=", 1) ? tokens_.take_name() : "";
        tokens_.skip("=");
        given.emplace_back(name, conditional());
      });
    }
    return [given](Scope& scope) {
      Arguments values;
      for (const auto& [name, value] : given)
        (name.empty() ? values.positional.emplace_back() : values.named[name]) = value(scope);
      return values;
    };
  }

  Tokens& tokens_;
};

}  // namespace

Value* Scope::find(const std::string& name) {
  const auto found = variables.find(name);
  if (found != variables.end()) return &found->second;
  return outer != nullptr ? outer->find(name) : nullptr;
}

Expression parse_expression(Tokens& tokens, bool conditional) {
  Parser parser(tokens);
  return conditional ? parser.conditional() : parser.disjunction();
}

}  // namespace braid::jinja

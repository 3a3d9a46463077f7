#include "megatron_core/config/interpolation.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <span>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid::config {
namespace {

constexpr std::string_view kOpen = "${";
constexpr size_t kNone = std::string_view::npos;

// The position of the first `wanted` character outside any nested braces.
size_t find_outer(std::string_view text, char wanted) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (depth == 0 && text[at] == wanted) return at;
    if (text[at] == '{') ++depth;
    if (text[at] == '}') --depth;
  }
  return kNone;
}

size_t trailing_backslashes(std::string_view text) { return text.size() - (text.find_last_not_of('\\') + 1); }

class Interpolator {
 public:
  Interpolator(const Value& root, const Value& defaults) : root_(root), defaults_(defaults) {}

  Value resolve(const Value& value, const std::string& path) {
    const Place place{path, value.origin};
    if (std::ranges::count(active_, &value) > 0) reject(place, "its interpolation leads back to itself");
    if (std::ssize(active_) > 2 * kMostDepth) reject(place, "interpolation nests the config too deeply");
    active_.push_back(&value);
    Value result{.kind = value.kind};
    if (value.kind == Value::Kind::Scalar) result = expand(value.text, place);
    for (const Value& item : value.items) {
      const std::string name =
          value.kind == Value::Kind::Map ? item.key : std::to_string(result.items.size());
      result.items.push_back(resolve(item, join_path(path, name)));
    }
    active_.pop_back();
    count(result, place);
    result.key = value.key;
    result.origin = value.origin;
    return result;
  }

 private:
  struct Place {
    std::string path, origin;
  };

  [[noreturn]] static void reject(const Place& place, std::string_view reason) {
    refuse("{}: {}: {}", place.origin, place.path, reason);
  }

  void count(const Value& value, const Place& place) {
    bytes_ += value.text.size();
    if (++values_ > kMostValues || bytes_ > kMostBytes)
      reject(place, fmt::format("interpolation makes the config too large: over {} values or {} bytes",
                                kMostValues, kMostBytes));
  }

  // Counts a value and its items against the size limits, for a value that is used without being expanded.
  Value counted(Value value, const Place& place) {
    for (Value& item : value.items) item = counted(std::move(item), place);
    count(value, place);
    return value;
  }

  // Text that is exactly one interpolation takes the kind of the value referred to. Anything else stays text.
  Value expand(std::string_view text, const Place& place) {
    if (++depth_ > kMostDepth)
      reject(place, fmt::format("interpolations chain more than {} deep", kMostDepth));
    const size_t whole_size = text.size();
    Value result = Value::scalar("");
    for (size_t open = text.find(kOpen); open != kNone; open = text.find(kOpen)) {
      const size_t backslashes = trailing_backslashes(text.substr(0, open));
      result.text += text.substr(0, open - (backslashes + 1) / 2);
      text.remove_prefix(open + kOpen.size());
      if (backslashes % 2 == 1) {
        result.text += kOpen;
        continue;
      }
      const size_t close = find_outer(text, '}');
      if (close == kNone)
        reject(place, "a '${' has no closing '}'; write '\\${' for the characters themselves");
      const Value part = evaluate(trim(text.substr(0, close)), place);
      text.remove_prefix(close + 1);
      if (kOpen.size() + close + 1 == whole_size) {
        result = part;
      } else {
        result.text += part.describe();
      }
    }
    result.text += text;
    --depth_;
    return result;
  }

  Value evaluate(std::string_view expression, const Place& place) {
    const size_t colon = find_outer(expression, ':');
    if (colon == kNone) return look_up(expand(expression, place).describe(), place);
    std::vector<std::string> arguments;
    for (std::string_view rest = expression.substr(colon + 1);;) {
      const size_t comma = find_outer(rest, ',');
      arguments.push_back(expand(trim(rest.substr(0, comma)), place).describe());
      if (comma == kNone) break;
      rest.remove_prefix(comma + 1);
    }
    return counted(Value::scalar(call(trim(expression.substr(0, colon)), arguments, place)), place);
  }

  Value look_up(const std::string& reference, const Place& place) {
    const size_t dots = std::min(reference.find_first_not_of('.'), reference.size());
    std::string base = dots > 0 ? place.path : "";
    for (size_t level = 0; level < dots; ++level) base = parent_of(base);
    std::string path = join_path(base, reference.substr(dots));
    std::ranges::replace(path, '[', '.');
    std::erase(path, ']');
    if (const Value* target = root_.find(path)) return resolve(*target, path);
    if (const Value* fallback = defaults_.find(path)) return counted(*fallback, place);
    reject(place, fmt::format("${{{}}} refers to {}, and there is no such key", reference, path));
  }

  static std::string call(std::string_view name, std::span<const std::string> arguments, const Place& place) {
    if (name == "oc.env") {
      if (const char* value = std::getenv(arguments[0].c_str())) return value;
      if (arguments.size() > 1) return arguments[1];
      reject(place, fmt::format("the environment variable {} is not set", arguments[0]));
    }
    if (name == "beside") {  // the origin of a value in a file is "FILE:LINE"
      if (place.origin.starts_with("override '")) reject(place, "beside is for values in a config file");
      const std::filesystem::path file = place.origin.substr(0, place.origin.rfind(':'));
      return file.parent_path() / arguments[0];
    }
    if (name != "multiply" && name != "sum" && name != "int_div") {
      reject(place,
             fmt::format("there is no resolver '{}'; there are multiply, sum, int_div, oc.env and beside",
                         name));
    }
    const auto number = [&](const std::string& argument) {
      if (const auto value = parse_number(argument)) return *value;
      reject(place, fmt::format("{} needs numbers, and got '{}'", name, argument));
    };
    double result = number(arguments[0]);
    for (const std::string& argument : arguments.subspan(1)) {
      const double operand = number(argument);
      result = name == "sum"        ? result + operand
               : name == "multiply" ? result * operand
                                    : std::floor(result / operand);
    }
    return fmt::format("{}", result);
  }

  const Value& root_;
  const Value& defaults_;
  std::vector<const Value*> active_;
  int depth_ = 0;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

Value interpolate(const Value& root, const Value& defaults) {
  return Interpolator(root, defaults).resolve(root, "");
}

std::string escape_interpolations(std::string_view text) {
  std::string escaped;
  for (size_t open = text.find(kOpen); open != kNone; open = text.find(kOpen)) {
    escaped += text.substr(0, open);
    escaped.append(trailing_backslashes(text.substr(0, open)) + 1, '\\');
    escaped += kOpen;
    text.remove_prefix(open + kOpen.size());
  }
  return escaped += text;
}

}  // namespace braid::config

#include "megatron_core/config/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "megatron_core/config/interpolation.h"
#include "megatron_core/io/text_reader.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/unicode.h"

namespace braid::config {
namespace {

using YAML::Mark;

std::string line_of(const std::string& file_name, const Mark& mark) {
  return fmt::format("{}:{}", file_name, mark.line + 1);
}

// Checks the size limits before any tree is built, since yaml-cpp's nodes take hundreds of bytes each.
class SizeCheck final : public YAML::EventHandler {
 public:
  SizeCheck(const std::string& text, std::string file_name) : file_name_(std::move(file_name)) {
    // Before its first event, yaml-cpp may queue every token inside an open bracket.
    const auto starts_token = [](char letter) {
      return std::string_view("[{,:?&*!'\"").find(letter) != std::string_view::npos;
    };
    if (std::ranges::count_if(text, starts_token) > 4 * std::ptrdiff_t{kMostValues})
      refuse("{}: the config has more punctuation than {} values need", file_name_, kMostValues);
    std::istringstream stream(text);
    for (YAML::Parser parser(stream); parser.HandleNextDocument(*this);) continue;
  }

 private:
  using Anchor = YAML::anchor_t;
  using Style = YAML::EmitterStyle::value;
  using Text = const std::string&;

  void OnDocumentStart(const Mark& mark) override {
    // At a stray comma, yaml-cpp yields empty documents for ever.
    if (std::exchange(document_start_, mark.pos) == mark.pos) throw YAML::ParserException(mark, "stray text");
  }
  void OnDocumentEnd() override {}
  void OnNull(const Mark& mark, Anchor) override { count(mark, 0); }
  void OnAlias(const Mark& mark, Anchor) override { count(mark, 0); }
  void OnScalar(const Mark& mark, Text, Anchor, Text) override { count(mark, 0); }
  void OnSequenceStart(const Mark& mark, Text, Anchor, Style) override { count(mark, 1); }
  void OnSequenceEnd() override { --depth_; }
  void OnMapStart(const Mark& mark, Text, Anchor, Style) override { count(mark, 1); }
  void OnMapEnd() override { --depth_; }

  // A map's keys count as nodes too, so the limit on nodes is twice kMostValues.
  void count(const Mark& mark, int levels) {
    depth_ += levels;
    if (depth_ > kMostDepth + 1 || ++nodes_ > 2 * kMostValues)
      refuse("{}: the config exceeds {} levels or {} values", line_of(file_name_, mark), kMostDepth,
             kMostValues);
  }

  std::string file_name_;
  int document_start_ = -1;
  int depth_ = 0;
  size_t nodes_ = 0;
};

// For the escapes \N and \_, yaml-cpp gives a character's number as one byte, which is not UTF-8.
std::string scalar_text(const YAML::Node& node) {
  std::string text;
  for (std::string_view rest = node.Scalar(); !rest.empty();) {
    const size_t size = first_character(rest).size;
    text += size > 0 ? std::string(rest.substr(0, size)) : to_utf8(static_cast<unsigned char>(rest.front()));
    rest.remove_prefix(std::max<size_t>(size, 1));
  }
  return text;
}

class Converter {
 public:
  explicit Converter(std::string file_name) : file_name_(std::move(file_name)) {}

  Value convert(const YAML::Node& node, const std::string& origin, int depth) {
    bytes_ += node.Scalar().size();
    if (depth > kMostDepth || ++values_ > kMostValues || bytes_ > kMostBytes) {
      refuse("{}: with its aliases expanded, the config exceeds {} levels, {} values or {} bytes", origin,
             kMostDepth, kMostValues, kMostBytes);
    }
    if (node.IsScalar()) return Value::scalar(scalar_text(node), origin);
    if (node.IsMap()) return convert_map(node, origin, depth);
    Value value{.kind = node.IsSequence() ? Value::Kind::List : Value::Kind::Null, .origin = origin};
    for (const YAML::Node& item : node)
      value.items.push_back(convert(item, line_of(file_name_, item.Mark()), depth + 1));
    return value;
  }

 private:
  Value convert_map(const YAML::Node& node, const std::string& origin, int depth) {
    Value map{.kind = Value::Kind::Map, .origin = origin};
    if (node.size() > kMostKeys)
      refuse("{}: a map may have {} keys, and this has {}", origin, kMostKeys, node.size());
    for (const auto& pair : node) {
      Value item = convert(pair.second, line_of(file_name_, pair.first.Mark()), depth + 1);
      item.key = pair.first.Scalar();
      if (!pair.first.IsScalar() || item.key.size() > kLongestKey)
        refuse("{}: a key must be a name of up to {} bytes; quote text that has braces", item.origin,
               kLongestKey);
      if (const Value* first = map.child(item.key))
        refuse("{}: the key '{}' was set already at {}; keep one of them", item.origin, item.key,
               first->origin);
      map.items.push_back(std::move(item));
    }
    const Value* merge = map.child("<<");
    if (merge == nullptr) return map;
    const std::vector<Value> merged = merge->kind == Value::Kind::List ? merge->items : std::vector{*merge};
    map.items.erase(map.items.begin() + (merge - map.items.data()));
    for (const Value& source : merged) {
      if (source.kind != Value::Kind::Map) refuse("{}: '<<' can only merge maps", source.origin);
      for (const Value& item : source.items) {
        if (map.child(item.key) == nullptr) map.items.push_back(item);
      }
      if (map.items.size() > kMostKeys) refuse("{}: a map may have {} keys", origin, kMostKeys);
    }
    return map;
  }

  std::string file_name_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

// A hint about a tab, a no-break space or a pasted fence, which the parser's own messages do not point at.
const char* likely_cause(const std::string& text) {
  if (text.starts_with("```")) return "; remove the ``` lines of Markdown";
  if (text.find("\n\t") != std::string::npos) return "; indent with spaces, not tabs";
  return text.find(":\u00a0") != std::string::npos
             ? "; a colon is followed by a no-break space, not a plain one"
             : "";
}

void emit(YAML::Emitter& out, const Value& value) {
  switch (value.kind) {
    case Value::Kind::Null: out << YAML::Null; break;
    case Value::Kind::Scalar:
      if (value.is_text) out << YAML::DoubleQuoted;
      out << escape_interpolations(value.text);
      break;
    case Value::Kind::List:
      out << YAML::Flow << YAML::BeginSeq;
      for (const Value& item : value.items) emit(out, item);
      out << YAML::EndSeq;
      break;
    case Value::Kind::Map:
      out << YAML::BeginMap;
      for (const Value& item : value.items) emit(out << YAML::Key << item.key << YAML::Value, item);
      out << YAML::EndMap;
      break;
  }
}

}  // namespace

Value parse_yaml(const std::string& text, const std::string& file_name) {
  std::vector<YAML::Node> documents;
  try {
    const SizeCheck check(text, file_name);
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
  } catch (const YAML::Exception& error) {
    refuse("{}: this is not valid YAML: {}{}", line_of(file_name, error.mark), error.msg, likely_cause(text));
  }
  if (documents.empty()) return {.kind = Value::Kind::Map, .origin = file_name};
  if (documents.size() > 1) {
    refuse("{}: a second YAML document starts here; a config is one",
           line_of(file_name, documents[1].Mark()));
  }
  if (!documents[0].IsMap())
    refuse("{}: a config is a map of keys, such as 'trainer:' and 'model:'", file_name);
  return Converter(file_name).convert(documents[0], file_name, 0);
}

Value load_yaml(const std::string& path) { return parse_yaml(read_text(path, kMostBytes), path); }

std::string emit_yaml(const Value& root) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  emit(out, root);
  return std::string(out.c_str()) + "\n";
}

}  // namespace braid::config

#include "megatron_core/config/yaml.h"

#include <yaml-cpp/yaml.h>

#include "megatron_core/config/interpolation.h"
#include "megatron_core/io/text_reader.h"
#include "megatron_core/support/error.h"

namespace braid::config {
namespace {

class Converter {
 public:
  explicit Converter(std::string file_name) : file_name_(std::move(file_name)) {}

  std::string origin_of(const YAML::Mark& mark) const {
    return fmt::format("{}:{}", file_name_, mark.line + 1);
  }

  Value convert(const YAML::Node& node, const std::string& origin, int depth) {
    bytes_ += node.Scalar().size();
    if (depth > kMostDepth || ++values_ > kMostValues || bytes_ > kMostBytes) {
      refuse("{}: with its aliases expanded, the config exceeds {} levels, {} values or {} bytes", origin,
             kMostDepth, kMostValues, kMostBytes);
    }
    if (node.IsScalar()) return Value::scalar(node.Scalar(), origin);
    if (node.IsMap()) return convert_map(node, origin, depth);
    Value value{.kind = node.IsSequence() ? Value::Kind::List : Value::Kind::Null, .origin = origin};
    for (const YAML::Node& item : node)
      value.items.push_back(convert(item, origin_of(item.Mark()), depth + 1));
    return value;
  }

 private:
  Value convert_map(const YAML::Node& node, const std::string& origin, int depth) {
    Value map{.kind = Value::Kind::Map, .origin = origin};
    std::vector<Value> merged;
    for (const auto& pair : node) {
      Value item = convert(pair.second, origin_of(pair.first.Mark()), depth + 1);
      if (!pair.first.IsScalar()) refuse("{}: a key must be a name; quote text that has braces", item.origin);
      item.key = pair.first.Scalar();
      if (item.key == "<<") {
        merged = item.kind == Value::Kind::List ? item.items : std::vector{item};
      } else if (const Value* first = map.child(item.key)) {
        refuse("{}: the key '{}' was set already at {}; keep one of them", item.origin, item.key,
               first->origin);
      } else {
        map.items.push_back(std::move(item));
      }
    }
    for (const Value& source : merged) {
      if (source.kind != Value::Kind::Map) refuse("{}: '<<' can only merge maps", source.origin);
      for (const Value& item : source.items) {
        if (map.child(item.key) == nullptr) map.items.push_back(item);
      }
    }
    return map;
  }

  std::string file_name_;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

// The parser's own messages do not point at these.
const char* invisible_cause(const std::string& text) {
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
  Converter converter(file_name);
  std::vector<YAML::Node> documents;
  try {
    for (const YAML::Node& document : YAML::LoadAll(text)) {
      if (!document.IsNull()) documents.push_back(document);
    }
  } catch (const YAML::Exception& error) {
    refuse("{}: this is not valid YAML: {}{}", converter.origin_of(error.mark), error.msg,
           invisible_cause(text));
  }
  if (documents.empty()) return {.kind = Value::Kind::Map, .origin = file_name};
  if (documents.size() > 1) {
    refuse("{}: a second YAML document starts here; a config is one",
           converter.origin_of(documents[1].Mark()));
  }
  if (!documents[0].IsMap())
    refuse("{}: a config is a map of keys, such as 'trainer:' and 'model:'", file_name);
  return converter.convert(documents[0], file_name, 0);
}

Value load_yaml(const std::string& path) { return parse_yaml(read_text(path, kMostBytes), path); }

std::string emit_yaml(const Value& root) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  emit(out, root);
  return std::string(out.c_str()) + "\n";
}

}  // namespace braid::config

#include "megatron_core/config/schema.h"

#include <algorithm>
#include <span>

#include "megatron_core/support/text.h"

namespace braid::config {
namespace {

void check_bounds(const Key& key, const Value& value) {
  for (const Value& item : value.items) check_bounds(key, item);
  const auto number = parse_number(value.text);
  if (!number) return;
  if (key.least && *number < *key.least) {
    refuse("{}: {} is {}, and must be at least {}", value.origin, key.path, value.text, *key.least);
  }
  if (key.limit && *number >= *key.limit) {
    refuse("{}: {} is {}, and must be below {}", value.origin, key.path, value.text, *key.limit);
  }
}

// Whether `typed` is near enough to be a slip of the fingers: a wrong, missing or extra letter, two swapped
// letters, or in a longer word two slips. Words that differ in a digit, as fp8 and fp16 do, are other words.
bool is_slip_for(std::string_view typed, std::string_view word) {
  const auto digits = [](std::string_view text) {
    std::string kept(text);
    std::erase_if(kept, [](char letter) { return letter < '0' || letter > '9'; });
    return kept;
  };
  const int64_t distance = edit_distance(typed, word);
  const bool is_swap = distance == 2 && std::ranges::is_permutation(typed, word);
  const int64_t slips = word.size() < 4 ? 0 : (word.size() < 6 ? 1 : 2);
  return digits(typed) == digits(word) && (is_swap || distance <= slips);
}

}  // namespace

Reason reason_if(Condition condition, std::string text) {
  return [condition = std::move(condition), text = std::move(text)] { return condition() ? text : ""; };
}

Key& Key::on_resume(OnResume rule) {
  resume_rule = rule;
  return *this;
}

Key& Key::compared_by(std::function<std::string(const std::string&)> of_text) {
  meaning = std::move(of_text);
  return *this;
}

Key& Key::unused_when(Reason reason) {
  why_unused.push_back(std::move(reason));
  return *this;
}

Key& Key::noted_at_default() {
  is_noted_at_default = true;
  return *this;
}

Key& Key::at_least(double bound) {
  least = bound;
  return *this;
}

Key& Key::below(double bound) {
  limit = bound;
  return *this;
}

Key& Key::derived() {
  default_value = {};
  read = [given = std::move(read)](const Value& value) { return value.is_auto() || given(value); };
  write = [given = std::move(write)] { return given().text == "0" ? Value{} : given(); };
  return *this;
}

Key& Key::names_files() {
  read = [given = std::move(read)](Value value) {
    const auto expand = [home = environment_variable("HOME")](Value& name) {
      if (home && name.text.starts_with("~/")) name.text.replace(0, 1, *home);
    };
    expand(value);
    std::ranges::for_each(value.items, expand);
    return given(value);
  };
  return *this;
}

std::string Key::why_idle() const {
  for (const Reason& why : why_unused) {
    if (std::string reason = why(); !reason.empty()) return reason;
  }
  return "";
}

Key& Schema::add(Key key) {
  require(find(key.path) == nullptr, "the key {} is declared twice", key.path);
  return keys_.emplace_back(std::move(key));
}

void Schema::add_alias(std::string alias, const std::string& path) {
  const auto key = std::ranges::find(keys_, path, &Key::path);
  require(key != keys_.end(), "there is no key {}", path);
  key->aliases.push_back(std::move(alias));
}

void refuse_all(const std::vector<std::string>& errors) {
  constexpr size_t kMostShown = 100;
  if (errors.size() == 1) refuse("{}", errors.front());
  if (errors.empty()) return;
  const std::span shown(errors.data(), std::min(errors.size(), kMostShown));
  refuse("the config has {} keys that braid cannot take:\n  {}{}", errors.size(),
         join({shown.begin(), shown.end()}, "\n  "), errors.size() > kMostShown ? "\n  ..." : "");
}

void Schema::read(const Value& section, const std::string& path) {
  std::vector<std::string> errors;
  read(section, path, nullptr, errors);
  refuse_all(errors);
}

void Schema::read(const Value& section, const std::string& path, const Advice& advise,
                  std::vector<std::string>& errors) {
  for (const Value& item : section.items) {
    try {
      read_item(item, join_path(path, item.key), advise, errors);
    } catch (const InputError& error) {
      errors.emplace_back(error.what());
    }
  }
}

void Schema::read_item(const Value& item, const std::string& path, const Advice& advise,
                       std::vector<std::string>& errors) {
  if (item.text == "???")
    refuse("{}: {} is ???, so it must be supplied: add {}=VALUE to the command", item.origin, path, path);
  const Key* key = find(path);
  const bool has_keys = item.kind == Value::Kind::Map && !item.items.empty();
  if (is_section(path) ? item.kind == Value::Kind::Map || item.kind == Value::Kind::Null
                       : has_keys && key == nullptr) {
    read(item, path, advise, errors);
  } else if (key != nullptr) {
    read_key(*key, item);
  } else if (is_section(path)) {
    refuse("{}: {} is a section of keys, and cannot be '{}'", item.origin, path, item.describe());
  } else if (errors.size() < kMostKeys) {  // each suggestion compares the path with all keys
    const std::string advice = advise ? advise(path) : "";
    refuse("{}: there is no key {}; {}", item.origin, path, advice.empty() ? suggestion_for(path) : advice);
  }
}

void Schema::read_key(const Key& key, const Value& value) {
  if (value.kind == Value::Kind::Null) return;
  const auto [first, is_new] = given_.emplace(key.path, value.origin);
  const std::string earlier = is_new ? "" : key.write().describe();
  if (key.read(value)) {
    if (is_new || key.write().describe() == earlier) return check_bounds(key, value);
    refuse("{}: {} is {} here, and was set already at {}, to {}; {} are one setting", value.origin, key.path,
           value.describe(), first->second, earlier,
           key.aliases.empty() ? "these" : "it and " + join(key.aliases, ", "));
  }
  if (key.choices.empty()) {
    refuse("{}: {} is '{}', and its type is: {}", value.origin, key.path, value.describe(), key.type);
  }
  const std::string closest = nearest(value.describe(), key.choices);
  refuse("{}: {} is '{}', and must be one of {}{}", value.origin, key.path, value.describe(),
         join(key.choices, ", "),
         is_slip_for(lowercase(value.describe()), lowercase(closest)) ? "; the nearest is '" + closest + "'"
                                                                      : "");
}

// Suggests a key only if the path is a slip for it, or is the right name in the wrong section.
std::string Schema::suggestion_for(const std::string& path) const {
  const Key& closest = *std::ranges::min_element(keys_, {}, [&](const Key& key) {
    return 8 * edit_distance(last_name(path), last_name(key.path)) + edit_distance(path, key.path);
  });
  const std::string parent = parent_of(path), other_parent = parent_of(closest.path);
  // A name of one word, such as `name` or `dropout`, means something else in each section.
  const bool may_move =
      last_name(closest.path).find('_') != std::string_view::npos || parent.empty() ||
      other_parent.starts_with(parent + ".") || other_parent.ends_with("." + parent) ||
      (!is_section(parent) && (is_slip_for(parent, other_parent) || parent.starts_with(other_parent)));
  const bool is_same =
      is_slip_for(last_name(path), last_name(closest.path)) && (parent == other_parent || may_move);
  return is_same ? "the nearest is " + closest.path : "`braid keys` lists the keys";
}

Value Schema::write() const {
  Value root;
  for (const Key& key : keys_) {
    Value* place = &root;
    for (const std::string& name : split(key.path, '.')) place = &place->entry(name);
    *place = key.write();
    place->key = last_name(key.path);
  }
  return root;
}

bool Schema::is_changed(const std::string& path) const {
  const Key& key = at(path);
  return is_set(path) && key.write().describe() != key.default_value.describe();
}

std::vector<std::string> Schema::unused_notes() const {
  std::vector<std::string> notes;
  // A run's own config.yaml sets every key, so a default in it is nobody's choice.
  const bool sets_every_key = std::ranges::all_of(
      keys_, [&](const Key& key) { return is_set(key.path) || key.write().kind == Value::Kind::Null; });
  for (const Key& key : keys_) {
    if (!(key.is_noted_at_default && !sets_every_key ? is_set(key.path) : is_changed(key.path))) continue;
    if (const std::string reason = key.why_idle(); !reason.empty())
      notes.push_back(fmt::format("{} has no effect: {}", key.path, reason));
  }
  return notes;
}

void Schema::require_resume_rules() const {
  for (const Key& key : keys_)
    require(key.resume_rule.has_value(),
            "the key {} does not say whether it may change on a resume; declare it with on_resume", key.path);
}

std::string Schema::explain(const Conflict& conflict) const {
  std::string message = conflict.what();
  for (const std::string& path : conflict.paths) {
    message += fmt::format("\n  {} = {} ({})", path, at(path).write().describe(),
                           is_set(path) ? given_.at(path) : "not set");
  }
  return message;
}

const Key& Schema::at(const std::string& path) const {
  const Key* key = find(path);
  require(key != nullptr, "there is no key {}", path);
  return *key;
}

const Key* Schema::find(const std::string& path) const {
  const auto found = std::ranges::find_if(
      keys_, [&](const Key& key) { return key.path == path || std::ranges::count(key.aliases, path) > 0; });
  return found == keys_.end() ? nullptr : &*found;
}

bool Schema::is_section(const std::string& path) const {
  return std::ranges::any_of(keys_,
                             [prefix = path + "."](const Key& key) { return key.path.starts_with(prefix); });
}

Section Section::section(std::string_view name) const {
  Section inner = *this;
  inner.path_ = join_path(path_, name);
  return inner;
}

Section Section::on_resume(OnResume rule) const {
  require(rule != OnResume::Free, "only a key can be free to change on a resume, and not all of '{}'", path_);
  Section copy = *this;
  copy.resume_rule_ = rule;
  return copy;
}

Section Section::unused_when(Reason reason) const {
  Section copy = *this;
  copy.why_unused_.push_back(std::move(reason));
  return copy;
}

Key& Section::add(std::string_view name, std::string type, std::string_view help,
                  std::function<bool(const Value&)> read, std::function<Value()> write) const {
  Value default_value = write();
  return schema_->add({.path = join_path(path_, name),
                       .type = std::move(type),
                       .help = std::string(help),
                       .default_value = std::move(default_value),
                       .read = std::move(read),
                       .write = std::move(write),
                       .resume_rule = resume_rule_,
                       .why_unused = why_unused_});
}

Key& Section::add_records(std::string_view name, std::string_view help, const std::function<size_t()>& size,
                          const std::function<void(size_t)>& reset,
                          const std::function<void(size_t, const Section&)>& declare) const {
  const auto schema_of = [declare](size_t index, const std::string& path) {
    Schema schema;
    declare(index, Section(schema, path));
    return schema;
  };
  const auto read = [=, path = join_path(path_, name)](const Value& list) {
    if (list.kind != Value::Kind::List) return false;
    reset(list.items.size());
    for (size_t index = 0; index < list.items.size(); ++index) {
      if (list.items[index].kind != Value::Kind::Map) return false;
      const std::string item_path = join_path(path, std::to_string(index));
      schema_of(index, item_path).read(list.items[index], item_path);
    }
    return true;
  };
  const auto write = [=] {
    Value list{.kind = Value::Kind::List};
    for (size_t index = 0; index < size(); ++index) list.items.push_back(schema_of(index, "").write());
    return list;
  };
  Key& key = add(name, "list of maps", help, read, write);
  reset(1);
  for (const Schema item = schema_of(0, key.path + ".N"); Key field : item.keys()) {
    field.read = nullptr;
    field.write = nullptr;
    key.fields.push_back(std::move(field));
  }
  reset(0);
  return key;
}

Key& Section::add_choice(std::string_view name, const std::vector<std::string>& names, std::string_view help,
                         const std::function<void(size_t)>& select,
                         const std::function<size_t()>& current) const {
  const auto read = [names, select](const Value& value) {
    const auto found = std::ranges::find(names, lowercase(trim(value.text)), lowercase);
    if (found != names.end()) select(found - names.begin());
    return found != names.end();
  };
  const auto write = [names, current] {
    return current() < names.size() ? Value::scalar(names[current()]) : Value();
  };
  Key& key = add(name, join(names, ", "), help, read, write);
  key.choices = names;
  return key;
}

}  // namespace braid::config

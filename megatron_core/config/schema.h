// The config's keys. Each is declared once, beside the code that it configures, and bound to a field whose
// initial value is its default. The declaration also says whether the key may change when a run resumes, and
// when it has no effect. Parsing, the resolved config, `--help`, the reference page, notes and resume checks
// all come from it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "megatron_core/config/codec.h"
#include "megatron_core/support/error.h"

namespace braid::config {

// What happens if a run resumes with another value of a key than its checkpoint has.
enum class OnResume {
  Free,           // nothing: the key bears only on the layout, or on what is logged or saved
  Applies,        // the new value applies from the next step on, with a note
  SameSamples,    // refused unless the samples stay the same, as when a file moves
  SameBase,       // refused unless the base model's weights stay the same
  SameSeed,       // refused, as another seed
  SameOptimizer,  // refused, as another optimizer
  SameModel,      // refused, as another model
};

// Both are asked after the config has been resolved. A Reason says why a key has no effect, and is empty if
// it has one.
using Condition = std::function<bool()>;
using Reason = std::function<std::string()>;
Reason reason_if(Condition condition, std::string text);

struct Key {
  std::string path, type, help;
  Value default_value;
  std::vector<std::string> choices;
  std::function<bool(const Value&)> read;
  std::function<Value()> write;
  std::optional<double> least, limit;
  std::vector<std::string> aliases;
  std::vector<Key> fields;  // of each item in a list of maps, as descriptions only
  std::optional<OnResume> resume_rule;
  std::vector<Reason> why_unused;  // the first that is not empty is reported
  std::function<std::string(const std::string&)> meaning;

  // Every key of a run must have a rule, its own or its section's.
  Key& on_resume(OnResume rule);
  // For a key with several spellings of one thing: a resume compares what `of_text` makes of the two values.
  Key& compared_by(std::function<std::string(const std::string&)> of_text);
  // A config that changes the key from its default then gets a note that it has no effect.
  Key& unused_if(Condition condition, std::string reason) {
    return unused_when(reason_if(std::move(condition), std::move(reason)));
  }
  Key& unused_when(Reason reason);

  // Bounds on a number, or on each number of a list.
  Key& at_least(double bound);
  Key& below(double bound);
  // For a field that starts at 0 and is worked out from other settings unless the config sets it.
  Key& derived();
  // For a path, or a list with paths in it: "~/" is then the home folder.
  Key& names_files();
};

// Settings that are each valid, but not together. Schema::explain adds where they were written.
class Conflict : public InputError {
 public:
  Conflict(std::vector<std::string> involved, const std::string& message)
      : InputError(message), paths(std::move(involved)) {}

  std::vector<std::string> paths;
};

template <class... Args>
[[noreturn]] void conflict(std::vector<std::string> paths, fmt::format_string<Args...> format,
                           Args&&... args) {
  throw Conflict(std::move(paths), fmt::format(format, std::forward<Args>(args)...));
}

// It refers to the fields that were declared to it, and must not outlive them.
class Schema {
 public:
  Key& add(Key key);
  void add_alias(std::string alias, const std::string& path);
  const std::deque<Key>& keys() const { return keys_; }

  // Sets the fields from a tree, or from the part of one that lies at `path`. A null leaves the default.
  void read(const Value& section, const std::string& path = "");
  // The fields as they are now.
  Value write() const;

  // Whether the tree that was read set this key, and whether to something other than its default.
  bool is_set(const std::string& path) const { return given_.contains(path); }
  bool is_changed(const std::string& path) const;
  // A line for each key that the tree changed, and that has no effect.
  std::vector<std::string> unused_notes() const;
  // Throws if a key has no rule for a resume.
  void require_resume_rules() const;

  // The conflict's message, and a line for each key with its value and origin.
  std::string explain(const Conflict& conflict) const;
  // Runs `body`, and refuses with the explanation of any conflict that it throws.
  template <class Body>
  auto explaining(Body body) const {
    try {
      return body();
    } catch (const Conflict& conflict) {
      throw InputError(explain(conflict));
    }
  }

 private:
  void read_key(const Key& key, const Value& value);
  [[noreturn]] void refuse_unknown(const Value& value, const std::string& path) const;
  const Key* find(const std::string& path) const;
  bool is_section(const std::string& path) const;

  std::deque<Key> keys_;
  std::map<std::string, std::string> given_;  // each key's origin
};

// Declares keys under one path.
class Section {
 public:
  explicit Section(Schema& schema, std::string path = {}) : schema_(&schema), path_(std::move(path)) {}

  // Each of these gives a copy, whose keys and subsections inherit the rules that it has so far. A section's
  // rule for a resume cannot be Free, so that no key changes in silence unless its own declaration says that
  // it may.
  Section section(std::string_view name) const;
  Section on_resume(OnResume rule) const;
  Section unused_if(Condition condition, std::string reason) const {
    return unused_when(reason_if(std::move(condition), std::move(reason)));
  }
  Section unused_when(Reason reason) const;

  template <class T>
  Key& key(std::string_view name, T& field, std::string_view help) const {
    return add(
        name, Codec<T>::type(), help, [&field](const Value& value) { return Codec<T>::read(value, field); },
        [&field] { return Codec<T>::write(field); });
  }

  // Another name for a key; a config that has both must give them one value. It may also be a section's name,
  // and then means the key unless it holds a map.
  void alias(std::string_view name, std::string_view key) const {
    schema_->add_alias(join_path(path_, name), join_path(path_, key));
  }

  // A list of maps. Each becomes a T, which declares its own keys.
  template <class T>
  Key& records(std::string_view name, std::vector<T>& field, std::string_view help) const {
    return add_records(
        name, help, [&field] { return field.size(); }, [&field](size_t size) { field.assign(size, {}); },
        [&field](size_t index, const Section& keys) { field[index].declare(keys); });
  }

  // One of some named values, in any letter case. Of several names for a value, the first is written back.
  template <class T>
  Key& choice(std::string_view name, T& field,
              const std::vector<std::pair<std::string, std::type_identity_t<T>>>& options,
              std::string_view help) const {
    std::vector<std::string> names;
    names.reserve(options.size());
    for (const auto& option : options) names.push_back(option.first);
    const auto current = [&field, options] {
      size_t index = 0;
      while (index < options.size() && options[index].second != field) ++index;
      return index;
    };
    return add_choice(
        name, names, help, [&field, options](size_t index) { field = options[index].second; }, current);
  }

 private:
  Key& add(std::string_view name, std::string type, std::string_view help,
           std::function<bool(const Value&)> read, std::function<Value()> write) const;
  Key& add_records(std::string_view name, std::string_view help, const std::function<size_t()>& size,
                   const std::function<void(size_t)>& reset,
                   const std::function<void(size_t, const Section&)>& declare) const;
  Key& add_choice(std::string_view name, const std::vector<std::string>& names, std::string_view help,
                  const std::function<void(size_t)>& select, const std::function<size_t()>& current) const;

  Schema* schema_;
  std::string path_;
  std::optional<OnResume> resume_rule_;
  std::vector<Reason> why_unused_;
};

}  // namespace braid::config

// The config's keys. Each key is declared once, beside the code that it configures, and bound to a field
// whose initial value is the key's default. The declaration also says whether the key may change when a run
// resumes, and when the key has no effect. Parsing, the resolved config, `--help`, the reference page, notes
// and resume checks all come from these declarations.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "megatron_core/config/codec.h"
#include "megatron_core/support/error.h"

namespace braid::config {

// What happens if a run resumes with a value for a key that differs from the checkpoint's value.
enum class OnResume {
  Free,           // nothing: the key affects only the layout, or what is logged or saved
  Applies,        // the new value applies from the next step on, with a note
  SameSamples,    // refused unless the samples stay the same, as when a file moves
  SameBase,       // refused unless the base model's weights stay the same
  SameSeed,       // refused, because the seed would differ
  SameOptimizer,  // refused, because the optimizer would differ
  SameModel,      // refused, because the model would differ
};

// Conditions and Reasons are called after the config has been resolved. A Reason returns why a key has no
// effect, or an empty string if the key has an effect.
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
  std::vector<Key> fields;  // for a list of maps: the keys of each item, as descriptions only
  std::optional<OnResume> resume_rule;
  std::vector<Reason> why_unused;  // the first reason that is not empty is reported
  bool is_noted_at_default = false;
  std::function<std::string(const std::string&)> meaning;

  // Every key of a run must have a resume rule, either its own or its section's.
  Key& on_resume(OnResume rule);
  // For a key whose value has several spellings: a resume compares `of_text` of the old and new values.
  Key& compared_by(std::function<std::string(const std::string&)> of_text);
  // While `condition` holds, a config that changes the key from its default gets a note that
  // the key has no effect.
  Key& unused_if(Condition condition, std::string reason) {
    return unused_when(reason_if(std::move(condition), std::move(reason)));
  }
  Key& unused_when(Reason reason);
  // Gives that note also where a config sets the key to its default. For a key whose default does something.
  Key& noted_at_default();

  // Bounds on a number, or on each number of a list.
  Key& at_least(double bound);
  Key& below(double bound);
  // For a field that starts at 0 and is worked out from other settings unless the config sets it. While it is
  // 0, it is written as null.
  Key& derived();
  // For a path, or a list with paths in it: a leading "~/" expands to the home folder.
  Key& names_files();

  // Empty if the key has an effect.
  std::string why_idle() const;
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

// Refuses with all of the errors, if there are any.
void refuse_all(const std::vector<std::string>& errors);

// The set of declared keys. A Schema refers to the keys' fields, and must not outlive those fields.
class Schema {
 public:
  Key& add(Key key);
  void add_alias(std::string alias, const std::string& path);
  const std::deque<Key>& keys() const { return keys_; }
  // The key with this path or alias, which must be declared.
  const Key& at(const std::string& path) const;

  // Sets the fields from a tree, or from the part of one that lies at `path`. A null leaves the default.
  // Refuses with a line for each key that it cannot take.
  void read(const Value& section, const std::string& path = "");
  // Like `read`, and adds those lines to `errors` instead. `advise` may know what an unknown key stands for.
  using Advice = std::function<std::string(const std::string& path)>;
  void read(const Value& section, const std::string& path, const Advice& advise,
            std::vector<std::string>& errors);
  // The fields' current values, as a tree.
  Value write() const;

  // `is_set`: the tree that was read set this key. `is_changed`: the key is set, and
  // differs from its default.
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
  void read_item(const Value& item, const std::string& path, const Advice& advise,
                 std::vector<std::string>& errors);
  std::string suggestion_for(const std::string& path) const;
  const Key* find(const std::string& path) const;
  bool is_section(const std::string& path) const;

  std::deque<Key> keys_;
  std::map<std::string, std::string> given_;  // each key's origin
};

// Declares keys under one path.
class Section {
 public:
  explicit Section(Schema& schema, std::string path = {}) : schema_(&schema), path_(std::move(path)) {}

  // `section`, `on_resume`, `unused_if` and `unused_when` each return a copy of this Section, whose keys and
  // subsections inherit the rules given so far. A section's resume rule cannot be Free, so that no key
  // changes silently unless its own declaration allows that.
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

  // Declares another name for a key; a config that has both names must give them the same value. An alias may
  // also be a section's name, and then means the key unless the config gives it a map.
  void alias(std::string_view name, std::string_view key) const {
    schema_->add_alias(join_path(path_, name), join_path(path_, key));
  }

  // Declares a key that holds a list of maps. Each map becomes a T, which declares its own keys.
  template <class T>
  Key& records(std::string_view name, std::vector<T>& field, std::string_view help) const {
    return add_records(
        name, help, [&field] { return field.size(); }, [&field](size_t size) { field.assign(size, {}); },
        [&field](size_t index, const Section& keys) { field[index].declare(keys); });
  }

  // Declares a key that takes one of the named `options`, in any letter case. If a value has several names,
  // the first name is written back.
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

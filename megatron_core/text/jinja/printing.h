// A template's values as text: as Python prints them, and as JSON.
#pragma once

#include <optional>

#include "megatron_core/text/jinja/value.h"

namespace braid::jinja {

// The text that `{{ value }}` prints.
Text to_text(const Value& value);

// The options of Python's json.dumps, with the defaults that transformers gives `tojson`.
struct JsonStyle {
  std::optional<std::string> indent;
  std::string between_items = ", ", after_key = ": ";
  bool ascii_only = false;
  bool sorts_keys = false;
};
Text to_json(const Value& value, const JsonStyle& style = {});

// Markup comes back unchanged.
Text escape_html(const Text& text);

}  // namespace braid::jinja

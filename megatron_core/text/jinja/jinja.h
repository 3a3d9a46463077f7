// The part of Jinja that chat templates are written in: if, for, set, break and continue, and expressions.
#pragma once

#include "megatron_core/text/jinja/expression.h"

namespace braid::jinja {

// The constructor and `render` throw InputError for whatever braid cannot render exactly as Jinja would.
class Template {
 public:
  explicit Template(std::string_view source);
  std::string render(std::map<std::string, Value> variables) const;

  struct Output;
  using Statement = std::function<void(Scope&, Output&)>;

 private:
  Statement body_;
};

}  // namespace braid::jinja

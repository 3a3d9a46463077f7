// The Jinja that chat templates are written in, as transformers sets it up: if, for, set, macro, filter,
// break, continue and generation, with expressions.
#pragma once

#include "megatron_core/text/jinja/scope.h"

namespace braid::jinja {

// The constructor and `render` throw InputError for whatever braid cannot render exactly as Jinja would.
// `render` throws Runaway if it takes too long.
class Template {
 public:
  explicit Template(std::string_view source);
  // The result keeps the marks of the variables' text, and marks what `generation` blocks wrote.
  Text render(Variables variables) const;

  bool has_generation_blocks() const { return has_generation_blocks_; }

  struct Output;
  using Statement = std::function<void(Scope&, Output&)>;

 private:
  Statement body_;
  bool has_generation_blocks_ = false;
};

}  // namespace braid::jinja

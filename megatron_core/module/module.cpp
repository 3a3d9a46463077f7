#include "megatron_core/module/module.h"

#include "megatron_core/support/error.h"

namespace braid {

Module::Module() = default;
Module::~Module() = default;

Parameters Module::parameters() {
  Parameters all;
  for (const Child& child : children_) {
    const Parameters below = child.module().parameters();
    all.insert(all.end(), below.begin(), below.end());
  }
  for (Parameter& parameter : parameters_) all.push_back(&parameter);
  return all;
}

std::vector<Child*> Module::slots() {
  std::vector<Child*> all;
  for (Child& child : children_) {
    const std::vector<Child*> below = child.module().slots();
    all.push_back(&child);
    all.insert(all.end(), below.begin(), below.end());
  }
  return all;
}

Parameter& Module::add_parameter(ParameterSpec spec, Share share) {
  return parameters_.emplace_back(std::move(spec), share);
}

void Child::require_wrappable() const {
  if (!is_called_directly_) return;
  const Parameters own = module_->parameters();
  refuse("no adapter can wrap the layer of {}, because the model adds it with add_module; use add_child",
         own.empty() ? "this slot" : own.front()->name());
}

Child& Module::add_child(std::unique_ptr<Module> module) { return children_.emplace_back(std::move(module)); }

}  // namespace braid

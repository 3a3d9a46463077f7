#include "megatron_core/module/module.h"

#include "megatron_core/support/error.h"

namespace braid {

Module::Module() = default;
Module::~Module() = default;

Parameters Module::parameters() {
  Parameters all;
  append_parameters(all);
  return all;
}

std::vector<Child*> Module::slots() {
  std::vector<Child*> all;
  append_slots(all);
  return all;
}

void Module::append_parameters(Parameters& all) {
  for (const Child& child : children_) child.module().append_parameters(all);
  for (Parameter& parameter : parameters_) all.push_back(&parameter);
}

void Module::append_slots(std::vector<Child*>& all) {
  for (Child& child : children_) {
    all.push_back(&child);
    child.module().append_slots(all);
  }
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

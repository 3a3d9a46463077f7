// A part of a model: its parameters, its children and a forward pass. The tape supplies the backward pass.
#pragma once

#include <list>
#include <memory>

#include "megatron_core/autograd/pass.h"

namespace braid {

class Child;

class Module : Pinned {
 public:
  Module();
  virtual ~Module();

  virtual Variable forward(Pass& pass, const Variable& input) = 0;

  // `pre_process` is true for a model's first stage, which reads the batch. `post_process` is true for the
  // last stage, which computes the loss.
  virtual bool pre_process() const { return true; }
  virtual bool post_process() const { return true; }

  // All parameters in and below this module: the children's first, then the module's own.
  Parameters parameters();
  // Every slot below this module, in forward order. Wrapping a slot extends a model without editing it.
  std::vector<Child*> slots();
  // The slots below this module that hold a module of type M, each paired with that module.
  template <class M>
  std::vector<std::pair<Child*, M*>> slots_of();

 protected:
  Parameter& add_parameter(ParameterSpec spec, Share share);
  Child& add_child(std::unique_ptr<Module> module);

  // Adds a child that is called through its slot, so that a wrapper can take the child's place later.
  template <class M, class... Args>
  Child& add_child(Args&&... args) {
    return add_child(std::make_unique<M>(std::forward<Args>(args)...));
  }
  // Adds a child that is called through its own type, and so can never be wrapped.
  template <class M, class... Args>
  M& add_module(Args&&... args);

 private:
  void append_parameters(Parameters& all);
  void append_slots(std::vector<Child*>& all);

  std::list<Parameter> parameters_;
  std::list<Child> children_;
};

// The slot that holds a child module.
class Child {
 public:
  explicit Child(std::unique_ptr<Module> module) : module_(std::move(module)) {}

  Variable operator()(Pass& pass, const Variable& input) const { return module_->forward(pass, input); }
  Module& module() const { return *module_; }

  template <class W, class... Args>
  void wrap(Args&&... args) {
    require_wrappable();
    module_ = std::make_unique<W>(std::move(module_), std::forward<Args>(args)...);
  }

 private:
  friend Module;

  void require_wrappable() const;

  std::unique_ptr<Module> module_;
  bool is_called_directly_ = false;  // the parent calls the module itself, and would bypass a wrapper
};

template <class M, class... Args>
M& Module::add_module(Args&&... args) {
  Child& slot = add_child<M>(std::forward<Args>(args)...);
  slot.is_called_directly_ = true;
  return static_cast<M&>(slot.module());
}

template <class M>
std::vector<std::pair<Child*, M*>> Module::slots_of() {
  std::vector<std::pair<Child*, M*>> found;
  for (Child* slot : slots()) {
    if (auto* module = dynamic_cast<M*>(&slot->module())) found.emplace_back(slot, module);
  }
  return found;
}

// A module around another module. Every wrapper takes `pre_process` and `post_process` from its inner module.
class Wrapper : public Module {
 public:
  explicit Wrapper(std::unique_ptr<Module> inner) : inner_(add_child(std::move(inner))) {}

  bool pre_process() const final { return inner_.module().pre_process(); }
  bool post_process() const final { return inner_.module().post_process(); }

 protected:
  Child& inner_;
};

}  // namespace braid

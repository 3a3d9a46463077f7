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

  // Whether this is a model's first stage, which reads the batch, and whether its last, which gives the loss.
  virtual bool pre_process() const { return true; }
  virtual bool post_process() const { return true; }

  // Its children's, then its own.
  Parameters parameters();
  // Every slot below this module, in forward order. Through them a model is extended without being edited.
  std::vector<Child*> slots();
  // Those that hold an M, each with its module.
  template <class M>
  std::vector<std::pair<Child*, M*>> slots_of();

 protected:
  Parameter& add_parameter(ParameterSpec spec, Share share);
  Child& add_child(std::unique_ptr<Module> module);

  // A child that is called through its slot, so that a wrapper can take its place later.
  template <class M, class... Args>
  Child& add_child(Args&&... args) {
    return add_child(std::make_unique<M>(std::forward<Args>(args)...));
  }
  // A child that is called through its own type, and is never wrapped.
  template <class M, class... Args>
  M& add_module(Args&&... args);

 private:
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
  bool is_called_directly_ = false;  // its owner holds the module itself, and would bypass a wrapper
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

// A module around another. It answers the stage queries as that one does, and no wrapper can do otherwise.
class Wrapper : public Module {
 public:
  explicit Wrapper(std::unique_ptr<Module> inner) : inner_(add_child(std::move(inner))) {}

  bool pre_process() const final { return inner_.module().pre_process(); }
  bool post_process() const final { return inner_.module().post_process(); }

 protected:
  Child& inner_;
};

}  // namespace braid

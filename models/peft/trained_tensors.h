// Some of a frozen base's own tensors that train. A parameter trains in place if all its logical tensors are
// chosen. Where only a part of a fused parameter is, such as Q beside K and V, the parameter stays frozen,
// and that part gets a parameter of its own.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

class TrainedTensors {
 public:
  // Of the logical tensors that `is_chosen` picks, those that transformers keeps as buffers stay frozen.
  TrainedTensors(const BaseModel& base, const std::function<bool(const std::string&)>& is_chosen);

  // For each logical tensor that trains, the name of the tensor that holds its values.
  const std::map<std::string, std::string>& own_names() const { return own_names_; }
  // Null if every fused parameter trains whole or not at all.
  const std::string* first_part() const;

  // A Method forwards its functions of these four names to them.
  bool trains(const ParameterSpec& of_the_base) const;
  void attach(Module& stage, const RankGroups& groups) const;
  void initialize(const WeightSource& base, HostTensors& fresh) const;
  void merge(const HostTensors& own, const Piece& rows, std::span<float> values) const;

 private:
  std::map<std::string, std::string> own_names_;
};

}  // namespace braid::peft

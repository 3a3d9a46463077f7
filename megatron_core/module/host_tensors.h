// Logical tensors in host memory, which ranks can write their pieces to or load weights from.
#pragma once

#include <map>

#include "megatron_core/module/logical.h"

namespace braid {

class HostTensors final : public WeightSource, public TensorSink {
 public:
  explicit HostTensors(const std::vector<LogicalTensor>& tensors = {});

  // Adds a tensor whose values start as NaN, so that a value that no rank writes cannot go unnoticed.
  std::span<float> add(const LogicalTensor& tensor);
  void add(const LogicalTensor& tensor, std::span<const float> values);
  // Copies in each tensor of `other` whose name is not here yet.
  void complete_from(const HostTensors& other);
  bool contains(const std::string& name) const { return entries_.contains(name); }

  const std::vector<LogicalTensor>& tensors() const { return tensors_; }
  std::span<float> values(const std::string& name) { return entries_.at(name).values; }
  std::span<const float> values(const std::string& name) const { return entries_.at(name).values; }

  void read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const override;
  void write(const Piece& piece, std::span<const float> values) override;

 private:
  struct Entry {
    int64_t columns = 0;
    std::vector<float> values;
  };

  std::vector<LogicalTensor> tensors_;
  std::map<std::string, Entry> entries_;
};

// Some tensors in the place of, or beside, those of another source.
class OverlaidWeights final : public WeightSource {
 public:
  OverlaidWeights(std::shared_ptr<const WeightSource> base, std::shared_ptr<const HostTensors> own)
      : WeightSource(base.get()), base_(std::move(base)), own_(std::move(own)) {}

  void read(const ParameterSpec& spec, const Piece& piece, std::span<float> values) const override {
    (own_->contains(piece.name) ? *own_ : *base_).read(spec, piece, values);
  }

 private:
  std::shared_ptr<const WeightSource> base_;
  std::shared_ptr<const HostTensors> own_;
};

}  // namespace braid

// One pre-norm transformer layer: attention and then the MLP, each on a residual branch.
#pragma once

#include "models/blocks/parts.h"

namespace braid {

class DecoderLayer final : public Module {
 public:
  DecoderLayer(const std::string& name, const BlockParts& parts);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  Norm& attention_norm_;
  Child& attention_;
  Child& attention_output_dropout_;
  Norm& mlp_norm_;
  Child& mlp_;
  Child& mlp_output_dropout_;
};

}  // namespace braid

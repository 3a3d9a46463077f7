// Direct preference optimization: its settings, and its loss on one pair.
#pragma once

#include <array>

#include "megatron_core/config/schema.h"

namespace braid {

// The chosen answer's, and then the rejected one's.
using ChosenAndRejected = std::array<double, 2>;

// What the reference model makes of a pair.
struct PairReference {
  ChosenAndRejected log_probabilities{};
  ChosenAndRejected lengths{1, 1};  // in scored tokens
};

struct PairLoss {
  double loss = 0;
  double margin = 0;           // the chosen answer's reward, less the rejected one's
  ChosenAndRejected slopes{};  // of the loss, by each log-probability
};

struct DpoConfig {
  enum class Loss { Sigmoid, Hinge, Ipo };

  bool is_on = false;
  double beta = 0.1;
  Loss loss = Loss::Sigmoid;

  void declare(const config::Section& model);
  PairLoss loss_of(const ChosenAndRejected& log_probabilities, const PairReference& reference) const;
};

}  // namespace braid

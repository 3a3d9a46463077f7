// What a backend has derived from a constant matrix, and keeps for the matrix's next use.
#pragma once

#include <memory>

namespace braid {

// The matrix's owner replaces this with an empty one whenever the matrix's values change.
struct KeptForms {
  std::shared_ptr<void> of_backend;
};

}  // namespace braid

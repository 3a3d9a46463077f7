// A program's own model as a family. The family's files store each tensor under its logical name.
#pragma once

#include "models/family.h"
#include "models/own_model.h"

namespace braid::families {

// `model` must outlive the result.
std::unique_ptr<ModelFamily> own(const OwnModel& model);

}  // namespace braid::families

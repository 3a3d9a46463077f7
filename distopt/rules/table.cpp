// The table of update rules. Each name is a function in the file of that name.
#include "distopt/update_rule.h"

// clang-format off
#define BRAID_UPDATE_RULES(EACH) \
  EACH(adamw) \
  EACH(muon) \
  EACH(sgd)
// clang-format on

namespace braid {
namespace rules {
#define BRAID_DECLARE(name) std::shared_ptr<UpdateRule> name();
BRAID_UPDATE_RULES(BRAID_DECLARE)
#undef BRAID_DECLARE
}  // namespace rules

std::vector<std::shared_ptr<UpdateRule>> all_update_rules() {
#define BRAID_ENTRY(name) rules::name(),
  std::vector<std::shared_ptr<UpdateRule>> all{BRAID_UPDATE_RULES(BRAID_ENTRY)};
#undef BRAID_ENTRY
  // A rule for matrices leaves all other parameters to the default rule.
  for (const auto& rule : all) rule->helper = rule->for_matrices() != nullptr ? all.front().get() : nullptr;
  return all;
}

}  // namespace braid

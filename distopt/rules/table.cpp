// The table of update rules. Each name is a function in the file of that name.
#include "distopt/update_rule.h"

// clang-format off
#define BRAID_UPDATE_RULES(EACH) \
  EACH(adamw) \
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
  return {BRAID_UPDATE_RULES(BRAID_ENTRY)};
#undef BRAID_ENTRY
}

}  // namespace braid

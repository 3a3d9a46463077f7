// An idle key is one that the config sets, and that the other settings leave without effect. Its declaration
// says when that is so.
#pragma once

#include "training/config/settings.h"

namespace braid {

// Refuses each idle key without which the run would give another result than the config asks for. The others
// get a note from Settings::notes. Call it once the config is resolved.
void refuse_idle_keys(const Settings& settings, Console& console);

}  // namespace braid

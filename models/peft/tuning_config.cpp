#include "models/peft/tuning_config.h"

#include <algorithm>

namespace braid {

using config::OnResume;

void TuningConfig::declare(const config::Section& model, const peft::MethodPointer& method,
                           const config::Condition& is_fp32) {
  constexpr const char* kRestored = "the restored adapter has its own settings";
  const auto why_not_chosen = [this, &method](std::string_view name) -> config::Reason {
    return [this, &method, name] {
      if (method && method->scheme() == name) return "";
      if (restore_from_path) return kRestored;
      return method ? "it is for another method" : "model.peft.peft_scheme is none, so every weight trains";
    };
  };
  const auto adds_no_matrix = [this, &method] {
    const peft::Scheme* chosen = method ? find(method->scheme()) : nullptr;
    return !method || (chosen != nullptr && !chosen->traits.adds_matrices);
  };

  const config::Section keys = model.section("peft").on_resume(OnResume::SameModel);
  std::vector<std::pair<std::string, std::string_view>> choices{{std::string(kNone), kNone}};
  for (const auto& each : schemes) choices.emplace_back(each->traits.name, each->traits.name);
  keys.choice("peft_scheme", scheme, choices,
              "The PEFT method to train on a frozen base. With none, every weight trains.");
  keys.key("restore_from_path", restore_from_path,
           "An adapter's folder or hub name to continue from. It brings its own method, sizes and targets.")
      .names_files();
  keys.key("megatron_amp_O2", o2,
           "Keep 16-bit copies of the matrices that a PEFT method adds, whatever model.megatron_amp_O2 is. "
           "Default: true on a GPU.")
      .on_resume(OnResume::Free)
      .unused_if(is_fp32, "the precision is 32")
      .unused_if(adds_no_matrix, "no matrix is added to the model");
  for (const auto& each : schemes) {
    const config::Section own =
        keys.section(each->traits.section).unused_when(why_not_chosen(each->traits.name));
    each->declare({own.unused_if([this] { return restore_from_path.has_value(); }, kRestored),
                   own.on_resume(OnResume::Applies)});
  }
  tasks.declare(model, why_not_chosen(prompt::kTasksScheme));
}

const peft::Scheme* TuningConfig::find(std::string_view name) const {
  const auto found = std::ranges::find(schemes, name, [](const auto& each) { return each->traits.name; });
  return found == schemes.end() ? nullptr : found->get();
}

std::string_view TuningConfig::restored_as(std::string_view name) const {
  const peft::Scheme* found = find(name);
  return found != nullptr ? found->traits.restored_as : name;
}

}  // namespace braid

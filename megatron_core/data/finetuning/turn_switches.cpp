#include "megatron_core/data/finetuning/turn_switches.h"

#include <algorithm>
#include <map>
#include <set>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

// A weight of 1 is what a message has anyway, so it asks for nothing. `mask` is not listed: some files mean 1
// to be scored, and others to be hidden.
enum class SwitchSense { Weight, TurnsOn, TurnsOff };

std::optional<SwitchSense> sense_of(const std::string& name, const OrderedJson& value) {
  using enum SwitchSense;
  static const std::map<std::string, SwitchSense> kSenses{
      {"weight", Weight}, {"loss_weight", Weight}, {"loss_scale", Weight}, {"step_loss_mask", Weight},
      {"loss", TurnsOn},  {"loss_mask", TurnsOn},  {"has_loss", TurnsOn},  {"compute_loss", TurnsOn},
      {"train", TurnsOn}, {"training", TurnsOn},   {"trainable", TurnsOn}, {"do_train", TurnsOn},
      {"learn", TurnsOn}, {"masked", TurnsOff},    {"no_loss", TurnsOff},  {"ignore", TurnsOff},
      {"skip", TurnsOff}};
  if (name == "label" && as_flag(value).has_value()) return TurnsOn;
  const auto found = kSenses.find(name);
  return found == kSenses.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<bool> as_flag(const OrderedJson& value) {
  const std::string text = lowercase(trim(value.is_string() ? value.get<std::string>() : value.dump()));
  const std::optional<double> number = text == "true" ? 1 : text == "false" ? 0 : parse_number(text);
  return number == 0 || number == 1 ? std::optional(number == 1) : std::nullopt;
}

bool is_named_as_switch(const std::string& name) {
  static const std::set<std::string> kWords{"loss",  "weight",   "weights",   "mask",  "masks",  "masked",
                                            "train", "training", "trainable", "learn", "ignore", "skip"};
  return std::ranges::any_of(split(lowercase(name), '_'),
                             [](const std::string& word) { return kWords.contains(word); });
}

bool take_switches(OrderedJson& message, bool scores_all_roles) {
  bool is_on = true;
  std::vector<std::string> taken;
  for (const auto& [name, value] : message.get_ref<const OrderedJson::object_t&>()) {
    const std::optional<SwitchSense> sense = sense_of(lowercase(name), value);
    if (!sense && is_named_as_switch(name) && !value.empty())
      refuse(
          "a message has '{:.40}', which braid cannot follow. Give \"weight\": 0 to a turn that is not to be "
          "scored, or give input_ids and labels",
          name);
    if (!sense) continue;
    const std::optional<bool> flag = as_flag(value);
    if (!flag.has_value())
      refuse("a message has {} = {:.40}; braid scores a message or does not, so give 1 or 0", name,
             value.dump());
    const bool scores = *flag != (sense == SwitchSense::TurnsOff);
    if (scores && sense != SwitchSense::Weight && message.at("role") != "assistant" && !scores_all_roles)
      refuse(
          "a message with the role {} has {} = {}, and braid scores only the assistant's. Remove that field, "
          "or score every role with model.answer_only_loss=false",
          message.at("role").dump(), name, value.dump());
    is_on = is_on && scores;
    taken.push_back(name);
  }
  for (const std::string& name : taken) message.erase(name);
  return is_on;
}

}  // namespace braid

#include "megatron_core/text/jinja/scope.h"

#include <ctime>

#include "megatron_core/support/error.h"

namespace braid::jinja {
namespace {

constexpr double kMostSeconds = 5;  // a real template takes milliseconds
constexpr int kStepsPerClockReading = 16;
constexpr int kMostMacroDepth = 60;
constexpr ptrdiff_t kMostStackBytes = 2 << 20;
constexpr size_t kMostNamespaces = 1'000'000;

// The CPU seconds that this thread has used. Time spent suspended, or waiting for a core, does not count.
double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

Rendering::Rendering()
    : started_(thread_seconds()), stack_start_(static_cast<const char*>(__builtin_frame_address(0))) {}

void Rendering::count_step() {
  if (++steps_ % kStepsPerClockReading == 0 && thread_seconds() - started_ > kMostSeconds)
    refuse("it works for more than {} s", kMostSeconds);
}

void Rendering::call_macro(const std::function<void()>& body) {
  count_step();
  const ptrdiff_t stack_bytes = stack_start_ - static_cast<const char*>(__builtin_frame_address(0));
  if (++macro_depth_ > kMostMacroDepth || stack_bytes > kMostStackBytes)
    refuse("its macros call each other too deeply; {} levels is the most", kMostMacroDepth);
  body();
  --macro_depth_;
}

Value Rendering::make_namespace(Variables fields) {
  if (namespaces_.size() == kMostNamespaces) refuse("it makes more than {} namespaces", kMostNamespaces);
  for (const auto& field : fields) Extent().include(field.second);
  return Value(&namespaces_.emplace_back(std::move(fields)));
}

Value Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
  }
  return {};
}

}  // namespace braid::jinja

// Runs that are small enough for a unit test, and awkward on purpose.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/strict_transport.h"
#include "training/verify/verify.h"

namespace braid::test {

// Three layers with an odd vocabulary, changed by `overrides`. Samples differ in length, in their segments
// and in which tokens are scored. No weight starts at zero or one. With a prompt, virtual tokens stand
// anywhere.
Run tiny_run(const std::vector<std::string>& overrides);

// The overrides for a layout, with any others after them.
std::vector<std::string> layout(int tensor, int data, int pipeline,
                                const std::vector<std::string>& others = {});

inline constexpr const char* kTwoTasks =
    "model={new_tasks: [a, b], task_templates: ["
    "{taskname: a, prompt_template: '<|VIRTUAL_PROMPT_0|>{x}', total_virtual_tokens: 3}, "
    "{taskname: b, prompt_template: '<|VIRTUAL_PROMPT_0|>{x}', total_virtual_tokens: 4}]}";

// The deferred backend under the strict transport.
RankHooks strict_hooks(const Observer& observer = {});

testing::AssertionResult verifies(const std::vector<std::string>& overrides,
                                  const VerifyOptions& options = {.hooks = strict_hooks()});

// Calls `body` on each rank, with an engine that holds the run's initial weights.
void with_engines(const Run& run, const std::function<void(Engine&, const RankContext&)>& body,
                  const VerifyOptions& options = {});
StepResult take_step(Engine& engine, const Run& run, const RankContext& context, int64_t step);

}  // namespace braid::test

#include "training/verify.h"

#include "tools/cli/command.h"
#include "training/accelerator.h"
#include "training/describe.h"

namespace braid::cli {
namespace {

class Verify final : public ConfigCommand {
 public:
  Verify() {
    name = "verify";
    summary = "Check that a config's layout computes the same loss and gradients as one rank";
    arguments.push_back(
        {.name = "--steps", .target = &options_.steps, .help = "Steps to compare", .least = 1});
    arguments.push_back({"--against-cpu", &options_.against_cpu,
                         "Run the one rank on the CPU, also if the layout is on GPUs"});
  }

  void run() override {
    Console console(take_part_in(join_or_start_job(config_path_, overrides_)));
    const Run run = prepare_run(config_path_, overrides_, console, *processes);
    run.require_training_data();
    describe_run(run, console);
    verify(run, options_, console);
  }

 private:
  VerifyOptions options_;
};

}  // namespace

std::unique_ptr<Command> verify_command() { return std::make_unique<Verify>(); }

}  // namespace braid::cli

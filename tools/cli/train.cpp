#include "tools/cli/command.h"
#include "training/trainer.h"

namespace braid::cli {
namespace {

class Train final : public ConfigCommand {
 public:
  Train() {
    name = "train";
    summary = "Train a model";
  }

  void run() override {
    Console console(stdout);
    train(prepare_run(config_path_, overrides_, console), console);
  }
};

}  // namespace

std::unique_ptr<Command> train_command() { return std::make_unique<Train>(); }

}  // namespace braid::cli

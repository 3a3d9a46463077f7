#include <cstdio>

#include "tools/cli/command.h"
#include "training/config/key_reference.h"

namespace braid::cli {
namespace {

class Keys final : public Command {
 public:
  Keys() {
    name = "keys";
    example = "| grep -A1 model.optim";
    summary = "List every config key with its type, default and meaning";
    arguments = {{"--markdown", &markdown_, "As the reference page"}};
  }

  void run() override {
    std::fputs((markdown_ ? describe_keys_as_markdown()
                          : describe_keys_as_text(families) + "\n" + describe_foreign_keys_as_text())
                   .c_str(),
               stdout);
  }

 private:
  bool markdown_ = false;
};

}  // namespace

std::unique_ptr<Command> keys_command() { return std::make_unique<Keys>(); }

}  // namespace braid::cli

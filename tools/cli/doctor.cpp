#include "training/doctor.h"

#include "tools/cli/command.h"

namespace braid::cli {
namespace {

class Doctor final : public Command {
 public:
  Doctor() {
    name = "doctor";
    summary = "Show the hardware that braid finds, and test each backend and transport on it";
  }

  void run() override {
    Console console(take_part_in(job_for_doctor()));
    doctor(*processes, console);
  }
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace braid::cli

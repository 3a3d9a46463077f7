#include "training/verify/doctor.h"

#include "tools/cli/command.h"

namespace braid::cli {
namespace {

class Doctor final : public Command {
 public:
  Doctor() {
    name = "doctor";
    example = "| tee doctor.txt";
    summary = "Show the hardware that braid finds, and test each backend and transport on it";
  }

  void run() override {
    *processes = job_for_doctor();
    Console console(output());
    doctor(*processes, console);
  }
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace braid::cli

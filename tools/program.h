// braid's command line, as the `main` of a program.
#pragma once

namespace braid {

struct OwnModel;

// Returns the exit status. With `own_model`, every command works on that model in place of braid's families.
int run_program(int argc, char** argv, const OwnModel* own_model = nullptr);

}  // namespace braid

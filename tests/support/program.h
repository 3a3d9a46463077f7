// Runs the built `braid` program as a user would, in a folder of its own.
#pragma once

#include "megatron_core/io/json.h"
#include "tests/support/helpers.h"

namespace braid::test {

struct Outcome {
  int status = 0;
  std::string out, err;
};

// Whether it has that status and one message, which has all these parts.
testing::AssertionResult says_once(const Outcome& outcome, int status, const std::vector<std::string>& parts);
// The last line of what `eval` has printed.
Json report_of(const Outcome& outcome);

// A path in the checkout.
std::string source_path(const std::string& relative);

std::string program_path();
// The program of examples/own_model.
std::string example_path();

// Settings under which braid gets that signal at its nth change to a file, or with signal 0 finds the disk
// full.
std::string file_fault(int nth, int signal);

class ProgramTest : public testing::Test {
 protected:
  // `arguments` go through the shell, after any `NAME=value` settings in `environment`.
  Outcome braid(const std::string& arguments, const std::string& environment = "") const;
  testing::AssertionResult succeeds(const std::string& arguments) const;
  // Whether it exits with status 2 and one message, which has all these parts.
  testing::AssertionResult is_refused(const std::string& arguments,
                                      const std::vector<std::string>& parts) const;

  // One field of a run's metrics, from the lines that have it.
  std::vector<double> metric(const std::string& run, const std::string& field) const;

  void expect_metric_near(const std::string& run, const std::string& field,
                          const std::vector<double>& expected, double tolerance) const;

  TemporaryFolder folder;
  std::string program = program_path();
};

}  // namespace braid::test

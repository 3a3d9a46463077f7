#include "tests/support/program.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <cstdlib>

#include "megatron_core/data/records/json_records.h"
#include "megatron_core/io/json.h"

namespace braid::test {

testing::AssertionResult says_once(const Outcome& outcome, int status,
                                   const std::vector<std::string>& parts) {
  if (outcome.status == status && outcome.err.find("braid: ") == outcome.err.rfind("braid: "))
    return mentions(outcome.err, parts);
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.err;
}

Json report_of(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return Json::parse(outcome.out.substr(outcome.out.rfind("\n{") + 1));
}

std::string source_path(const std::string& relative) { return BRAID_ROOT "/" + relative; }

std::string program_path() { return BRAID_PROGRAM; }

std::string example_path() { return BRAID_EXAMPLES "/parallel_blocks"; }

std::string file_fault(int nth, int signal) {
  return fmt::format("LD_PRELOAD='{}' FILE_FAULT='{} {}'", BRAID_FILE_FAULTS, nth, signal);
}

Outcome ProgramTest::braid(const std::string& arguments, const std::string& environment) const {
  const std::string command =
      fmt::format("cd '{0}' && XDG_CACHE_HOME='{0}/cache' {1} '{2}' {3} >stdout 2>stderr", folder.path(),
                  environment, program, arguments);
  const int status = std::system(command.c_str());
  return {WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), read_bytes(folder / "stdout"),
          read_bytes(folder / "stderr")};
}

testing::AssertionResult ProgramTest::succeeds(const std::string& arguments) const {
  const Outcome outcome = braid(arguments);
  if (outcome.status == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.err;
}

testing::AssertionResult ProgramTest::is_refused(const std::string& arguments,
                                                 const std::vector<std::string>& parts) const {
  const Outcome outcome = braid(arguments);
  if (outcome.status == 2 && outcome.err.rfind("braid: ") == 0) return mentions(outcome.err, parts);
  return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.err;
}

std::vector<double> ProgramTest::metric(const std::string& run, const std::string& field) const {
  std::vector<double> values;
  for (JsonRecordReader lines(folder / ("runs/" + run + "/metrics.jsonl")); const auto line = lines.next();) {
    const Json record = Json::parse(line->text);
    if (record.contains(field)) values.push_back(record[field]);
  }
  return values;
}

void ProgramTest::expect_metric_near(const std::string& run, const std::string& field,
                                     const std::vector<double>& expected, double tolerance) const {
  const std::vector<double> found = metric(run, field);
  ASSERT_EQ(found.size(), expected.size()) << field;
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_NEAR(found[i], expected[i], tolerance) << field;
}

}  // namespace braid::test

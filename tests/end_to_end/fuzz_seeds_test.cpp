// The fuzzers' seeds. Those whose names begin with "refused" must be, and the others accepted.
#include <filesystem>

#include "tests/fuzz/targets.h"
#include "tests/support/program.h"

namespace braid::test {
namespace {

TEST(FuzzSeeds, AreAcceptedOrRefusedAsTheirNamesSay) {
  for (const FuzzTarget& target : fuzz_targets()) {
    int accepted = 0;
    for (const std::filesystem::path& seed :
         std::filesystem::directory_iterator(source_path("tests/fuzz/seeds/") + target.name)) {
      const bool is_valid = !seed.filename().string().starts_with("refused");
      EXPECT_EQ(target.accepts(read_bytes(seed)), is_valid) << seed;
      accepted += is_valid ? 1 : 0;
    }
    EXPECT_GT(accepted, 0) << target.name;
  }
}

}  // namespace
}  // namespace braid::test

// Past each limit that docs/commands.md states comes a refusal, within a bound on memory.
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class Limits : public TinyProgramTest {
 protected:
  testing::AssertionResult refused(const std::string& arguments, const std::string& reason) const {
    const Outcome outcome = braid(arguments, "OMP_NUM_THREADS=1 prlimit --data=1500000000");
    if (outcome.status == 2 && outcome.err.size() < 2000) return mentions(outcome.err, {reason});
    return testing::AssertionFailure() << "status " << outcome.status << ": " << outcome.err.substr(0, 2000);
  }
};

TEST_F(Limits, OfConfigs) {
  const auto config = [&](const std::string& text, const std::string& reason) {
    return refused("plan " + folder.write("big.yaml", text), reason);
  };
  std::string keys;
  for (int key = 0; key < 1001; ++key) keys += fmt::format("k{}: 1\n", key);
  EXPECT_TRUE(config(times(3'000'000, "#\n"), "4 MB"));
  EXPECT_TRUE(config("a: " + times(100'000, "["), "64 levels"));
  EXPECT_TRUE(config("a: [" + times(500'000, "1,") + "]", "200000 values"));
  EXPECT_TRUE(config(times(4'000'000, "["), "more punctuation"));
  EXPECT_TRUE(config("a: &a [*a]", "64 levels"));
  EXPECT_TRUE(config(keys, "1000 keys"));
  EXPECT_TRUE(config(times(300, "k") + ": 1", "200 bytes"));
  EXPECT_TRUE(config("a: [" + times(100'000, "'${model}',") + "]", "too large"));
  EXPECT_TRUE(config("a: " + times(100, "${") + times(100, "}"), "64 deep"));
  EXPECT_TRUE(refused("plan tiny.yaml 'a=" + times(10'000, "[") + "'", "64 levels"));
}

TEST_F(Limits, OfRanks) {
  EXPECT_TRUE(refused("train tiny.yaml trainer.devices=5000", "below 4097"));
  EXPECT_TRUE(refused("plan tiny.yaml trainer.devices=4096 trainer.num_nodes=4096", "1048576 ranks"));
  EXPECT_TRUE(refused("plan tiny.yaml --search --devices 2000000", "1048576"));
}

TEST_F(Limits, OfRecords) {
  const auto record = [&](const std::string& text, const std::string& reason) {
    return refused("preprocess --workers 1 --tokenizer bytes --output-prefix out --input " +
                       folder.write("big.jsonl", R"({"text": )" + text),
                   reason);
  };
  EXPECT_TRUE(record(times(5'000'000, "[[[[[[[[[["), "100 levels"));
  EXPECT_TRUE(record("[" + times(11'000'000, "0,"), "10000000 values"));
  EXPECT_TRUE(record(std::string(size_t{257} << 20, '1'), "256 MB"));
}

TEST_F(Limits, OfTokenizers) {
  const auto tokenizer = [&](const std::string& component, const std::string& reason) {
    folder.write("big.json", R"({"model": {"vocab": {"a": 0}, "merges": []}, )" + component + "}");
    return refused("preprocess --tokenizer big.json --output-prefix out --input text.txt", reason);
  };
  const std::string doubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}, )";
  const auto normalizers = [&](size_t count) {
    return R"("normalizer": {"type": "Sequence", "normalizers": [)" + times(count, doubling) + "null]}";
  };
  EXPECT_TRUE(tokenizer(normalizers(65), "may have 64"));
  EXPECT_TRUE(tokenizer(normalizers(60), "16 times"));
  EXPECT_TRUE(tokenizer(R"("added_tokens": [{"id": 4294967296, "content": "b"}])", "ids run from 0"));
}

}  // namespace
}  // namespace braid::test

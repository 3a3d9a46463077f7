// Files that are known by their contents.
#include "megatron_core/io/file_contents.h"

#include <filesystem>

#include "megatron_core/io/json.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

TEST(FileContents, AreReadAgainOnlyOnceTheFileHasBeenTouched) {
  const TemporaryFolder folder;
  const std::string path = folder.write("large", std::string(1 << 20, 'a'));
  const auto time = std::filesystem::last_write_time(path);
  int reads = 0;
  const auto first_byte = [&] {
    return remembered(folder / "cache", "byte", {path}, [&] {
      ++reads;
      return Json(read_bytes(path).substr(0, 1));
    });
  };
  EXPECT_EQ(first_byte(), "a");
  EXPECT_EQ(first_byte(), "a");
  EXPECT_EQ(reads, 1);
  for (const char* byte : {"b", "c"}) {
    File(path, File::Mode::Append).write_at(0, byte);
    std::filesystem::last_write_time(path, time);
    EXPECT_EQ(first_byte(), byte);
  }
}

TEST(FileContents, NeedNoCacheThatCanBeWritten) {
  const TemporaryFolder folder;
  const std::string contents(1 << 20, 'a');
  const std::vector<uint64_t> hashes = hash_contents(
      folder.write("no folder", ""), {folder.write("one", contents), folder.write("two", contents)});
  EXPECT_EQ(hashes.at(0), hashes.at(1));
}

}  // namespace
}  // namespace braid::test

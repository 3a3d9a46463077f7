// Element types that braid cannot compute with, in files that it otherwise reads.
#include <fmt/core.h>

#include "megatron_core/io/safetensors.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// The file also has the fp32 tensor "used", whose one value is 1.
std::string file_with_odd_type(const TemporaryFolder& folder, const char* type, int elements, int bytes) {
  const std::string header = fmt::format(
      R"({{"used": {{"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}},
           "odd": {{"dtype": "{}", "shape": [{}], "data_offsets": [4, {}]}}}})",
      type, elements, 4 + bytes);
  const uint64_t length = header.size();
  const float one = 1;
  return folder.write(type, fmt::format("{}{}{}{}", bytes_of(std::span(&length, 1)), header,
                                        bytes_of(std::span(&one, 1)), std::string(bytes, 'x')));
}

TEST(SafetensorsTypes, ANewerTypeLeavesTheOtherTensorsReadableAndCanBeCopied) {
  const TemporaryFolder folder;
  for (const auto& [type, bytes] : {std::pair{"F8_E8M0", 4},
                                    {"F8_E4M3FNUZ", 4},
                                    {"F8_E5M2FNUZ", 4},
                                    {"F6_E2M3", 3},
                                    {"F6_E3M2", 3},
                                    {"F4", 2},
                                    {"C64", 32}}) {
    const SafetensorsReader file(file_with_odd_type(folder, type, 4, bytes));
    std::vector<float> values(1);
    file.read("used", {{0, 1}, {0, 1}}, values);
    EXPECT_EQ(values.front(), 1);
    EXPECT_TRUE(refuses([&] { file.type_of("odd"); }, {"odd is stored as"}));
    const std::string copy = folder / (std::string(type) + ".copy");
    SafetensorsWriter(copy, file.tensors()).write_bytes("odd", file.bytes_of("odd"));
    EXPECT_EQ(SafetensorsReader(copy).bytes_of("odd"), std::string(bytes, 'x'));
  }
}

TEST(SafetensorsTypes, ATensorMustFillWholeBytes) {
  const TemporaryFolder folder;
  for (const int bytes : {1, 2})
    EXPECT_TRUE(refuses([&] { SafetensorsReader{file_with_odd_type(folder, "F4", 3, bytes)}; },
                        {"F4 [3] does not take"}));
}

}  // namespace
}  // namespace braid::test

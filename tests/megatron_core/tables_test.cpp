// CSV and TSV as people save them, and folders as `hf download` leaves them. tests/interop has Parquet and
// Arrow.
#include <filesystem>

#include "megatron_core/data/files.h"
#include "megatron_core/data/records/fields.h"
#include "megatron_core/data/records/record_file.h"
#include "megatron_core/support/text.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// Each row's cells `a` and `b`, as "a|b;".
std::string rows_of(const std::string& contents, const std::string& name = "table.csv") {
  const TemporaryFolder folder;
  const auto reader = open_records(folder.write(name, contents));
  std::string rows;
  while (const auto record = reader->next()) {
    Fields fields(*record);
    rows += fields.text("a") + "|";
    rows += fields.text("b") + ";";
  }
  return rows;
}

TEST(Tables, EachWayOfSavingGivesTheSameCells) {
  const std::string expected = "007|x, \"y\"\nz; 1e3 |;";
  for (const char* contents : {
           "a,b\n007,\"x, \"\"y\"\"\nz\"\n 1e3 ,\n",
           "\xEF\xBB\xBF\"a\",\"b\"\r\n\"007\",\"x, \"\"y\"\"\r\nz\"\r\n\" 1e3 \",\"\"",
           "a;b\n007;\"x, \"\"y\"\"\nz\"\n;\n\n 1e3 ;\n",
           "sep=|\na|b\n007|\"x, \"\"y\"\"\nz\"\n 1e3 |\n",
           "\n,a , b,,\n0,007,\"x, \"\"y\"\"\nz\",,\n1, 1e3 ,\n",
           "A,B\n007,\"x, \"\"y\"\"\nz\"\n 1e3 ,\n",
           "a\tb\n007\t\"x, \"\"y\"\"\nz\"\n 1e3 \t\n",
       })
    EXPECT_EQ(rows_of(contents), expected) << contents;
}

TEST(Tables, AQuoteInABareCellIsText) {
  EXPECT_EQ(rows_of("a,b\n5\" nail,say \"hi\"\n"), "5\" nail|say \"hi\";");
  EXPECT_EQ(rows_of("a\tb\n\"Yes,\" she said\tx, y\n\"No\" twice\tz\n", "table.tsv"),
            "\"Yes,\" she said|x, y;\"No\" twice|z;");
}

TEST(Tables, WhatWouldBeMisreadIsRefusedWithItsLine) {
  const auto refused = [](const std::string& contents, const std::vector<std::string>& parts) {
    return refuses([&] { rows_of(contents); }, parts);
  };
  EXPECT_TRUE(refused("a,b\n\"1\n2\",3\n4,5,6\n", {"table.csv:4", "3 cells", "names 2"}));
  EXPECT_TRUE(refused("a,b\n1\n", {"table.csv:2", "1 cell"}));
  EXPECT_TRUE(refused("a,b\n1,\"open\n2,3\n", {"table.csv:2", "never closed"}));
  EXPECT_TRUE(refused("a,b\n1,\"open\n2,a \"b\"\n", {"table.csv:2", "quote"}));
  EXPECT_TRUE(refused("a,a\n1,2\n", {"two columns", "'a'"}));
  EXPECT_TRUE(refused("a,b\n1,caf\xE9\n", {"table.csv:2", "UTF-8"}));
  EXPECT_TRUE(refused("a" + std::string(20'000, ','), {"10000 columns"}));
  EXPECT_TRUE(refuses([] { rows_of("PK", "table.xlsx"); }, {"save the sheet as CSV"}));
}

std::string files_taken(const std::vector<std::string>& names, DataSplit split = DataSplit::Training,
                        const std::string& pattern = "") {
  const TemporaryFolder folder;
  for (const std::string& name : names) folder.write(name, "text");
  return replace_all(join(find_files(folder.path() + pattern, silent_console(), split), " "),
                     folder.path() + "/", "");
}

TEST(DatasetFolders, WhatDescribesTheDataIsPassedOver) {
  EXPECT_EQ(files_taken({"README.md", "LICENSE", ".gitattributes", "dataset_infos.json", "load.py",
                         "data/0.parquet"}),
            "data/0.parquet");
  EXPECT_EQ(files_taken({"state.json", "dataset_info.json", "cache-1.arrow", "data-0.arrow"}),
            "data-0.arrow");
  EXPECT_EQ(files_taken({"README.md", "1.txt"}), "1.txt");
  EXPECT_EQ(files_taken({"README.md", "guide.md"}), "README.md guide.md");
  EXPECT_EQ(files_taken({"README.md"}), "README.md");
  EXPECT_EQ(files_taken({"README.md", "1.txt"}, DataSplit::Training, "/{1.txt,README.md}"),
            "1.txt README.md");
}

TEST(DatasetFolders, EachSplitTakesItsOwnFiles) {
  const std::vector<std::string> two{"README.md", "data/train-0.csv", "data/train-1.csv", "data/test-0.csv"};
  EXPECT_EQ(files_taken(two), "data/train-0.csv data/train-1.csv");
  EXPECT_EQ(files_taken(two, DataSplit::Validation), "data/test-0.csv");
  EXPECT_EQ(files_taken({"train/0.csv", "dev/0.csv", "test/0.csv"}, DataSplit::Validation), "dev/0.csv");
  EXPECT_EQ(files_taken({"train.txt", "test.txt", "contest.txt"}), "train.txt");
  EXPECT_TRUE(refuses([] { files_taken({"train.csv"}, DataSplit::Validation); }, {"validation_fraction"}));
}

}  // namespace
}  // namespace braid::test

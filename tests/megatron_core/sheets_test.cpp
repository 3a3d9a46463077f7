// The rows and the spaces of a spreadsheet that are no data, and folders that have several splits.
#include <filesystem>

#include "megatron_core/data/files.h"
#include "megatron_core/data/records/record_file.h"
#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// Each record's cells in the order of their names, as "a|b;", and then the reader's notes without their
// places.
std::string sheet(const std::string& contents) {
  const TemporaryFolder folder;
  const auto reader = open_records(folder.write("sheet.csv", contents));
  std::string rows;
  while (const auto record = reader->next()) {
    if (!record->fault.empty()) return record->fault;
    for (const Json& cell : Json::parse(record->text)) rows += cell.get<std::string>() + "|";
    rows.back() = ';';
  }
  for (const std::string& note : reader->notes()) rows += " " + note.substr(0, note.find(" ("));
  return rows;
}

TEST(Sheets, ATitleAboveTheHeaderIsPassedOver) {
  for (const char* title :
       {"Boat times\n", "Boats\n\n", "Boat times,\n,\n", "\"Boats, March\"\n", "# Exported: 2024-01-02\n"})
    EXPECT_EQ(sheet(title + std::string("a,b\nx,y\n")), "x|y; passing over 1 row above the header") << title;
  EXPECT_EQ(sheet("Boats, March\nExported:,today\n\na;b;c\nx;y;z\n"),
            "x|y|z; passing over 2 rows above the header");
  EXPECT_EQ(sheet("Boat times\n\ntext\nx\n"), "x; passing over 1 row above the header");
  EXPECT_EQ(sheet("Boat,,Size\na,b,c\nx,y,z\n"), "x|y|z; passing over 1 row above the header");
  EXPECT_EQ(sheet("Boats\na,b\n\"x\nx\",y\n"), "x\nx|y; passing over 1 row above the header");
  EXPECT_EQ(sheet("A,B\n\nx; y; z,w\n\nv,u\n"), "x; y; z|w;v|u;");
  EXPECT_EQ(sheet("My text\nx\n\ny\n"), "x;y;");
  EXPECT_EQ(sheet(",Text\n0,x\n"), "x;");
  EXPECT_TRUE(mentions(sheet("text\nHello, world\n"), {"2 cells"}));
}

TEST(Sheets, TotalsAndUnitsAreNoRecords) {
  EXPECT_EQ(sheet("a,b,c\n,,kg\nx,y,1.5\nz,w,2\nTotal,,3.5\n"),
            "x|y|1.5;z|w|2; passing over 1 row of totals passing over 1 row of units");
  EXPECT_EQ(sheet("a,b\nx,$5\ny,$7\nSubtotal:,$12\nz,$1\nw,$1\nSubtotal:,$2\n,$14\n"),
            "x|$5;y|$7;z|$1;w|$1; passing over 3 rows of totals");
  EXPECT_EQ(sheet("a,b\nx,y\na,b\nz,w\n"), "x|y;z|w; passing over 1 row with the header again");
}

TEST(Sheets, ARecordThatOnlyLooksLikeTotalsOrUnitsIsKept) {
  EXPECT_EQ(sheet("a,b\ncat,3\ndog,3\ntotal,5\nsum,3\n"), "cat|3;dog|3;total|5;sum|3;");
  EXPECT_EQ(sheet("a,b\nx,kg\n1,2\nTotal,all of it\n"), "x|kg;1|2;Total|all of it;");
  EXPECT_EQ(sheet("a,b,c\nx,y,\nsum,total,\n"), "x|y|;sum|total|;");
}

TEST(Sheets, ASpaceAfterEachCommaOfTheHeaderBelongsToTheComma) {
  EXPECT_EQ(sheet("a, b\nx, y\n\"1, 2\", \"3, \"\"4\"\", \n5, 6\"\n5\" nail,  z\n"),
            "x|y;1, 2|3, \"4\", \n5, 6;5\" nail| z;");
  EXPECT_EQ(sheet("\"a\", \"b\"\n\"x\", \"y\"\n"), "x|y;");
  EXPECT_EQ(sheet("a,    b\nlong, y\nx,    z\n"), "long|y;x|z;");
  EXPECT_EQ(sheet("a,b\nx, y\n"), "x| y;");
}

TEST(Sheets, AGitLfsPointerIsNotReadAsData) {
  EXPECT_TRUE(refuses([] { sheet("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n"); },
                      {"git lfs pull"}));
}

std::string split_taken(const std::string& names, DataSplit wanted = DataSplit::Training,
                        const std::string& pattern = "") {
  const TemporaryFolder folder;
  for (const std::string& name : split(names, ' ')) folder.write(name, "text");
  return replace_all(join(find_files(folder.path() + pattern, silent_console(), wanted), " "),
                     folder.path() + "/", "");
}

TEST(Splits, AFileOfNoSplitDoesNotTurnTheChoiceOff) {
  const std::string imdb = "train-00000-of-00001.parquet unsupervised-00000-of-00001.parquet";
  EXPECT_EQ(split_taken(imdb + " test-00000-of-00001.parquet"), "train-00000-of-00001.parquet");
  EXPECT_EQ(split_taken(imdb), "train-00000-of-00001.parquet");
  EXPECT_EQ(split_taken("train.csv test.csv labels.txt"), "train.csv");
  EXPECT_EQ(split_taken("train.csv test.csv labels.txt", DataSplit::Validation), "test.csv");
  EXPECT_EQ(split_taken("wiki.train.raw wiki.test.raw vocab.txt"), "wiki.train.raw");
  EXPECT_EQ(split_taken("chats.jsonl chats_test.jsonl"), "chats.jsonl");
  EXPECT_EQ(split_taken("TrainData.csv TestData.csv ValData.csv"), "TrainData.csv");
  EXPECT_EQ(split_taken("trainset.csv testset.csv holdout.csv"), "trainset.csv");
  EXPECT_EQ(split_taken("train.csv train.csv.bak train.csv.gz"), "train.csv");
  EXPECT_EQ(split_taken("train.jsonl more.jsonl"), "more.jsonl train.jsonl");
  EXPECT_EQ(split_taken("training_data/train.csv training_data/my_test.csv"), "training_data/train.csv");
}

TEST(Splits, EachSectionTakesItsOwn) {
  const std::string all = "train.csv dev.csv test.csv";
  EXPECT_EQ(split_taken(all, DataSplit::Validation), "dev.csv");
  EXPECT_EQ(split_taken(all, DataSplit::Test), "test.csv");
  EXPECT_EQ(split_taken("dev.csv test.csv", DataSplit::Validation), "dev.csv");
  EXPECT_EQ(split_taken("train.csv eval.csv test.csv", DataSplit::Validation), "eval.csv");
  EXPECT_TRUE(refuses([] { split_taken("dev.csv test.csv"); }, {"no train split"}));
  EXPECT_TRUE(refuses([] { split_taken("train.csv dev.csv", DataSplit::Test); }, {"no test split"}));
  EXPECT_EQ(split_taken(all, DataSplit::Training, "/*.csv"), "train.csv");
  EXPECT_EQ(split_taken(all, DataSplit::Training, "/{train,dev}.csv"), "dev.csv train.csv");
  EXPECT_EQ(split_taken("test/1.csv", DataSplit::Training, "/test/*"), "test/1.csv");
}

TEST(Splits, ACollectionIsNotSplitByAWordInATitle) {
  for (const char* names :
       {"emma.txt the-great-train-robbery.txt the-test-of-time.txt", "main.py test.py train.py"})
    EXPECT_EQ(split_taken(names), names);
}

TEST(LinkedFolders, AreFollowedOnceAndNeverUpwards) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  for (const char* name : {"corpus/own/1.txt", "elsewhere/2.txt", "beside.txt"}) folder.write(name, "text");
  for (const auto& [link, target] : {std::pair{"corpus/far", "../elsewhere"},
                                     {"corpus/latest", "own"},
                                     {"corpus/up", ".."},
                                     {"elsewhere/back", "../corpus"}})
    fs::create_directory_symlink(target, folder / link);
  EXPECT_EQ(find_files(folder / "corpus", silent_console()),
            (std::vector{folder / "corpus/far/2.txt", folder / "corpus/own/1.txt"}));
}

}  // namespace
}  // namespace braid::test

#include <algorithm>
#include <filesystem>
#include <set>

#include "megatron_core/data/files.h"
#include "megatron_core/data/pretraining/indexed_dataset.h"
#include "megatron_core/data/pretraining/pretraining_data.h"
#include "megatron_core/text/tokenizer/load.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Ids = std::vector<int32_t>;

// Byte ids as text, with '|' for the end of a document and '_' for an unscored label.
std::string spelled(const Ids& ids) {
  std::string text;
  for (const int32_t id : ids) text += id == 256 ? '|' : id == kUnscored ? '_' : static_cast<char>(id);
  return text;
}

std::string inputs_of(const Dataset& dataset, Range samples) {
  std::string text;
  for (int64_t index = samples.begin; index < samples.end; ++index)
    text += spelled(dataset.sample(index).ids);
  return text;
}

template <class T>
std::string packed(const std::vector<T>& values) {
  return std::string(bytes_of<T>(values));
}

// An index as Megatron lays it out.
std::string index_file(uint8_t type, const Ids& lengths, const std::vector<int64_t>& offsets,
                       const std::vector<int64_t>& boundaries) {
  return std::string("MMIDIDX\0\0", 9) + packed<uint64_t>({1}) + packed<uint8_t>({type}) +
         packed<uint64_t>({lengths.size(), boundaries.size()}) + packed(lengths) + packed(offsets) +
         packed(boundaries);
}

class Data : public testing::Test {
 protected:
  RunData load(const std::vector<std::string>& sources, int64_t length, uint64_t seed = 1) {
    config.data_prefix = sources;
    DataContext context{*tokenizer, silent_console(), length, 257, seed, 3};
    context.cache_folder = folder / "cache";
    return load_pretraining_data(config, context);
  }

  TemporaryFolder folder;
  TokenizerPointer tokenizer = byte_tokenizer();
  PretrainingDataConfig config;
};

TEST_F(Data, MicroBatchesArePaddedUnscoredInASegmentOfTheirOwn) {
  std::vector samples{Sample::of({1, 2, 3}, {2, kUnscored, 4}), Sample::of({5, 6}, {kUnscored, 7})};
  samples[0].segment_starts.push_back(2);
  const MicroBatch batch = make_micro_batch(samples, 8, 3);
  EXPECT_EQ(batch.ids, (Ids{1, 2, 3, 5, 6, 0}));
  EXPECT_EQ(batch.coordinates, (Ids{8, 0, 8, 1, 8, 2, 9, 0, 9, 1, 0, 0}));
  EXPECT_EQ(batch.segment_offsets, (Ids{0, 2, 3, 5, 6}));
  EXPECT_EQ(batch.scored_rows, (Ids{0, 2, 4}));
  EXPECT_EQ(batch.labels, (Ids{2, 4, 7}));
}

TEST_F(Data, PlainTextSplitsByPositionAndValidationCoversEveryToken) {
  config.splits_string = {"50,40,10"};
  const RunData data = load({folder.write("text.txt", "abcdefghijklmnopqrs")}, 3);
  std::set<std::string> windows;
  for (int64_t index = 0; index < data.training->size(); ++index) {
    windows.insert(spelled(data.training->sample(index).ids) + ">" +
                   spelled(data.training->sample(index).labels));
  }
  EXPECT_EQ(windows, (std::set<std::string>{"abc>bcd", "def>efg", "ghi>hij"}));
  EXPECT_EQ(inputs_of(*data.validation, {0, data.validation->size()}), "klmnopq");
  EXPECT_EQ(spelled(data.validation->sample(2).labels), "r");
}

TEST_F(Data, JsonRecordsSplitByDocumentAndEachEpochHasItsOwnOrder) {
  std::string lines;
  for (char letter = 'a'; letter <= 'z'; ++letter)
    lines += R"({"text": ")" + std::string(letter % 5 + 1, letter) + "\"}\n\n";
  config.splits_string = {"24", "2"};
  const std::string file = folder.write("shard_00", lines + R"({"text": ""})");
  const RunData data = load({file}, 1);
  EXPECT_EQ(inputs_of(*data.validation, {0, data.validation->size()}), "yy|zzz");

  const int64_t size = data.training->size();
  const std::string first = inputs_of(*data.training, {0, size});
  const std::string second = inputs_of(*data.training, {size, 2 * size});
  EXPECT_NE(first, second);
  EXPECT_TRUE(std::ranges::is_permutation(first, second));
  for (char letter = 'a'; letter <= 'z'; ++letter)
    EXPECT_EQ(std::ranges::count(first, letter), letter < 'y' ? letter % 5 + 1 : 0);
  EXPECT_EQ(inputs_of(*load({file}, 1).training, {size, 2 * size}), second);
  EXPECT_NE(inputs_of(*load({file}, 1, 2).training, {0, size}), first);
}

TEST_F(Data, WindowsRunAcrossDocumentsUnlessToldOtherwise) {
  config.splits_string = {"1,0"};
  const std::string file = folder.write("lines.jsonl", R"({"text": "xx"})"
                                                       "\n"
                                                       R"({"text": "xx"})"
                                                       "\n"
                                                       R"({"text": "xx"})");
  const Sample plain = load({file}, 7).training->sample(0);
  EXPECT_EQ(spelled(plain.labels), "x|xx|xx");
  EXPECT_EQ(plain.positions, (Ids{0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(plain.segment_starts, Ids{0});

  config.reset_attention_mask = config.reset_position_ids = config.eod_mask_loss = true;
  const RunData data = load({file}, 7);
  EXPECT_EQ(spelled(data.training->sample(0).labels), "x|_x|_x");
  EXPECT_EQ(data.training->sample(0).positions, (Ids{0, 1, 2, 0, 1, 2, 0}));
  EXPECT_EQ(data.training->sample(0).segment_starts, (Ids{0, 3, 6}));
  EXPECT_EQ(data.training->count(0).scored, 5);
}

TEST_F(Data, ABlendKeepsToItsWeightsAndCanBeEnteredAnywhere) {
  config.append_eod = false;
  const std::vector<std::string> sources{"3", folder.write("a.txt", std::string(50, 'a')), "1",
                                         folder.write("b.txt", std::string(90, 'b'))};
  const RunData data = load(sources, 1);
  const std::string drawn = inputs_of(*data.training, {0, 10'000});
  EXPECT_EQ(drawn.substr(0, 9), "abaaabaaa");
  EXPECT_EQ(std::ranges::count(drawn, 'b'), 2500);
  EXPECT_EQ(inputs_of(*load(sources, 1).training, {9000, 9010}), drawn.substr(9000, 10));
  EXPECT_TRUE(std::ranges::is_permutation(inputs_of(*data.validation, {0, data.validation->size()}),
                                          std::string("aaaabbbbbbbb")));
}

TEST_F(Data, FoldersAndGlobsAreSortedSources) {
  for (const char* name : {"b.txt", "a/z.txt", "a/.hidden", "c.md"})
    folder.write(std::string("corpus/") + name, "x");
  const std::string root = folder / "corpus/";
  EXPECT_EQ(find_files(folder / "corpus", silent_console()),
            (std::vector{root + "a/z.txt", root + "b.txt", root + "c.md"}));
  EXPECT_EQ(find_files(root + "{*.md,a}", silent_console()), (std::vector{root + "a/z.txt", root + "c.md"}));
  EXPECT_TRUE(refuses([&] { find_files(root + "*.json", silent_console()); }, {"*.json", "matches none"}));
}

TEST_F(Data, TextIsTokenizedOnceAndAgainWhenItChanges) {
  const auto cached = [&] {
    return std::distance(std::filesystem::directory_iterator(folder / "cache"), {});
  };
  const std::string file = folder.write("text.txt", std::string(30, 'a'));
  load({file}, 2);
  load({file}, 3);
  EXPECT_EQ(cached(), 3);  // the .bin, the .idx and their label
  folder.write("text.txt", std::string(31, 'b'));
  EXPECT_EQ(inputs_of(*load({file}, 2).training, {0, 1}), "bb");
}

TEST_F(Data, BadInputIsRefusedWithItsPlaceAndLeavesNothingBehind) {
  const auto refused = [&](const std::string& line, const std::vector<std::string>& parts) {
    return refuses([&] { load({folder.write("bad.jsonl", "{\"text\": \"fine\"}\n\n" + line)}, 2); }, parts);
  };
  EXPECT_TRUE(refused(R"({"text": "open)", {"bad.jsonl:3", "not valid JSON"}));
  EXPECT_TRUE(refused(R"({"body": "x", "id": 1})", {"bad.jsonl:3", "no field 'text'", "body, id"}));
  EXPECT_TRUE(refused(R"({"text": null})", {"bad.jsonl:3", "'text' is null"}));
  EXPECT_TRUE(refused("[", {"bad.jsonl:3", "JSON array"}));
  EXPECT_TRUE(refused("7", {"bad.jsonl:3", "JSON object"}));
  EXPECT_TRUE(std::filesystem::is_empty(folder / "cache"));
  EXPECT_TRUE(
      refuses([&] { load({folder.write("short.txt", "abc")}, 64); }, {"short.txt", "4 tokens", "65"}));
  EXPECT_TRUE(refuses([&] { load({"1", "a.txt", "b.txt"}, 2); }, {"[weight, source", "b.txt"}));
}

TEST_F(Data, IndexedDatasetsHaveMegatronsLayout) {
  IndexedDatasetWriter writer(folder / "ours", 300);
  writer.append(Ids{1, 2, 299});
  writer.end_document();
  writer.append(Ids{4});
  writer.finish();
  EXPECT_EQ(read_bytes(folder / "ours.bin"), packed<uint16_t>({1, 2, 299, 4}));
  EXPECT_EQ(read_bytes(folder / "ours.idx"), index_file(8, {3, 1}, {0, 6}, {0, 1, 2}));
  EXPECT_TRUE(refuses([&] { load({folder / "ours"}, 3).training->sample(0); },
                      {"ours.bin", "token 2", "299", "257"}));

  folder.write("theirs.bin", packed<int64_t>({'a', 'b', 'c', 'd', 'e', 'f'}));
  folder.write("theirs.idx",
               index_file(5, {1, 2, 3}, {0, 8, 24}, {0, 2, 3}));  // two sequences in the first document
  config.splits_string = {"1,1"};
  config.append_eod = false;
  const RunData data = load({folder / "theirs.bin"}, 2);
  EXPECT_EQ(inputs_of(*data.training, {0, 1}), "ab");
  EXPECT_EQ(inputs_of(*data.validation, {0, 1}), "de");
}

TEST_F(Data, OffsetsPassThirtyTwoBits) {
  constexpr int32_t kLong = 2'000'000'000;
  constexpr int64_t kLast = 3 * int64_t{kLong};
  File(folder / "sparse.bin", File::Mode::Create).write_at(2 * kLast, packed<uint16_t>({7, 8}));
  folder.write("sparse.idx", index_file(8, {kLong, kLong, kLong, 2},
                                        {0, 2 * kLast / 3, 4 * kLast / 3, 2 * kLast}, {0, 1, 2, 3, 4}));
  const IndexedDataset dataset(folder / "sparse");
  Ids ids;
  dataset.read({dataset.start_of(3), dataset.start_of(4)}, 10, ids);
  EXPECT_EQ(dataset.start_of(3), kLast);
  EXPECT_EQ(ids, (Ids{7, 8}));
}

TEST_F(Data, ADamagedIndexIsRefused) {
  folder.write("bad.bin", packed<uint16_t>({1, 2, 3}));
  const auto refused = [&](const std::string& index, const std::string& reason) {
    folder.write("bad.idx", index);
    return refuses([&] { IndexedDataset(folder / "bad"); }, {folder / "bad.", reason});
  };
  EXPECT_TRUE(refused("nonsense", "not a Megatron index"));
  EXPECT_TRUE(refused(index_file(7, {3}, {0}, {0, 1}), "not an integer type"));
  EXPECT_TRUE(refused(index_file(8, {3}, {0}, {0, 1}).substr(0, 50), "cut short"));
  EXPECT_TRUE(refused(index_file(8, {4}, {0}, {0, 1}), "end inside sequence 0"));
  EXPECT_TRUE(refused(index_file(8, {1, 2}, {0, 900}, {0, 1, 2}), "does not follow"));
  EXPECT_TRUE(refused(index_file(8, {1, 2}, {0, 2}, {0, 9, 2}), "boundary"));
  EXPECT_TRUE(refuses([&] { load({folder.write("lone.bin", "")}, 2); }, {"lone.idx", "missing"}));
}

}  // namespace
}  // namespace braid::test

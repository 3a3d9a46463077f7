// What the processes of a job make together of a corpus: its hash, and the order of its documents.
#include "megatron_core/data/pretraining/pretraining_data.h"
#include "megatron_core/io/json.h"
#include "megatron_core/text/tokenizer/load.h"
#include "tests/launch/corpora.h"
#include "tests/launch/processes.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

class SharedData : public testing::Test {
 protected:
  static constexpr int64_t kLength = 24;

  SharedData() {
    config.data_prefix = {folder / "corpus"};
    config.splits_string = {"100,0"};
  }

  DataContext context_for(const Crew& crew) const {
    DataContext context{*tokenizer, silent_console(), kLength, 257, 5};
    context.cache_folder = cache;
    context.crew = crew;
    return context;
  }
  RunData load(const Crew& crew = {}) const { return load_pretraining_data(config, context_for(crew)); }

  // A sample as the manual defines it, from the whole stream of an epoch.
  void expect_defined_samples(const Dataset& dataset, int64_t epoch) const {
    const RandomKey key = context_for({}).shuffle_key().derive(0).derive(epoch);
    const RandomKey order = key.derive("documents");
    std::vector<int32_t> stream;
    for (int64_t place = 0; place < std::ssize(documents); ++place) {
      const auto& ids = documents[permuted_index(order, place, std::ssize(documents))];
      stream.insert(stream.end(), ids.begin(), ids.end());
    }
    ASSERT_EQ(dataset.size(), (std::ssize(stream) - 1) / kLength);
    for (int64_t index = 0; index < dataset.size(); index += 3) {
      const auto first =
          stream.begin() + permuted_index(key.derive("windows"), index, dataset.size()) * kLength;
      const Sample sample = dataset.sample(epoch * dataset.size() + index);
      ASSERT_EQ(sample.ids, std::vector(first, first + kLength)) << index;
      ASSERT_EQ(sample.labels.back(), first[kLength]) << index;
    }
  }

  std::vector<std::string> stored_orders() const {
    std::vector<std::string> paths;
    for (const std::filesystem::path& path : std::filesystem::directory_iterator(cache)) {
      if (path.filename().string().starts_with("order-")) paths.push_back(path);
    }
    return paths;
  }

  TemporaryFolder folder;
  std::string cache = folder / "cache";
  TokenizerPointer tokenizer = byte_tokenizer();
  PretrainingDataConfig config;
  Documents documents = drawn_documents(70'003, 20, 1);
};

TEST_F(SharedData, AForeignBinIsHashedOnceAndByAllToTheHashOfItsWriter) {
  const uint64_t hash = write_unlabelled(folder / "corpus", documents);
  const auto size = static_cast<int64_t>(read_bytes(folder / "corpus.bin").size() +
                                         read_bytes(folder / "corpus.idx").size());
  for (const int64_t most : {size / 2, size / 50}) {
    on_processes(3, [&](const Job& job) {
      const Crew crew = job.crew();
      const Reads reads = reads_of(
          [&] { crew.leader_first([&] { EXPECT_EQ(load(crew).sources[0].training->identity(), hash); }); });
      EXPECT_LT(reads.bytes, most);
      EXPECT_GT(reads.bytes, most == size / 2 ? size / 4 : 0);
    });
  }
}

TEST_F(SharedData, AFaultInAnyPieceOfAnIndexIsRefusedByTheLeader) {
  write_unlabelled(folder / "corpus", documents);
  File(folder / "corpus.idx", File::Mode::Append).write_at(34 + 4 * 30'000, "\x7f");
  on_processes(3, [&](const Job& job) {
    const Crew crew = job.crew();
    crew.lead([&] { EXPECT_TRUE(refuses([&] { load(crew); }, {"sequence 30001", "does not follow"})); });
  });
}

TEST_F(SharedData, TheStoredOrderGivesTheDefinedSamples) {
  write_unlabelled(folder / "corpus/a", std::span(documents).first(100));
  write_unlabelled(folder / "corpus/b", {});
  write_unlabelled(folder / "corpus/c", std::span(documents).subspan(100));
  const RunData data = load();
  on_processes(2, [&](const Job& job) {
    const Crew crew = job.crew();
    crew.leader_first(
        [&] { data.training->prepare({5, data.training->size() + 1}, crew, silent_console()); });
  });
  EXPECT_EQ(stored_orders().size(), 2);
  EXPECT_LT(reads_of([&] { load().training->sample(77); }).bytes, 300'000);
  for (const int64_t epoch : {0, 1, 2}) expect_defined_samples(*data.training, epoch);
  EXPECT_EQ(stored_orders().size(), 3);
}

TEST_F(SharedData, WithoutACacheTheSamplesAreTheSame) {
  write_unlabelled(folder / "corpus", documents);
  cache = folder.write("a file", "") + "/cache";
  const RunData data = load();
  std::vector<std::string> lines;
  Console console(nullptr);
  console.record_in(&lines);
  data.training->prepare({0, 10}, {}, console);
  ASSERT_EQ(lines.size(), 1);
  EXPECT_TRUE(mentions(lines[0], {"cannot be written", "index_mapping_dir"}));
  expect_defined_samples(*data.training, 0);
}

TEST_F(SharedData, ADamagedOrderIsRefusedAndThenMadeAgain) {
  write_unlabelled(folder / "corpus", documents);
  load().training->sample(0);
  const std::string path = stored_orders().at(0), whole = read_bytes(path);
  // A group's end, a block's end, and a page of zeros.
  for (const auto& [at, bytes] :
       {std::pair{size_t{8'000}, std::string(1, static_cast<char>(whole[8'000] ^ 64))},
        {whole.size() - 16, std::string(1, static_cast<char>(whole[whole.size() - 16] ^ 1))},
        {40'960, std::string(4096, 0)}}) {
    File(path, File::Mode::Append).write_at(static_cast<int64_t>(at), bytes);
    EXPECT_TRUE(refuses([&] { expect_defined_samples(*load().training, 0); }, {path, "damaged"}));
    load().training->sample(0);
    EXPECT_EQ(read_bytes(path), whole);
  }
}

thread_local int process_of_thread = 0;

const Errand kWhoRuns("who runs", [](const Json& /*brief*/) -> Errand::Task {
  return [](int64_t task) {
    if (task == 7 && process_of_thread != 0) fail("this host has a fault");
    return Json(process_of_thread);
  };
});

TEST(Crew, TheLeaderDoesWhatAnotherProcessCannot) {
  on_processes(100, [](const Job& job) {
    process_of_thread = job.rank();
    const Crew crew = job.crew();
    crew.lead([&] {
      const std::vector<Json> runners = crew.share({kWhoRuns, Json(), 250});
      for (int task = 0; task < 250; ++task) EXPECT_EQ(runners[task], task % 100 == 7 ? 0 : task % 100);
    });
  });
}

}  // namespace
}  // namespace braid::test

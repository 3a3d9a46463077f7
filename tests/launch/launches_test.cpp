// Whole launches of a job of many processes: what each process reads, and what they write together.
#include <algorithm>
#include <mutex>
#include <numeric>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "models/hf/model_writer.h"
#include "models/hf/pretrained.h"
#include "parallel/comm/host_messages.h"
#include "tests/launch/corpora.h"
#include "tests/launch/processes.h"
#include "tests/support/helpers.h"
#include "training/saving/saved_model.h"
#include "training/trainer.h"

namespace braid::test {
namespace {

using Overrides = std::vector<std::string>;

class Launches : public testing::Test {
 protected:
  Launches() {
    write_unlabelled(folder / "corpus", drawn_documents(70'000, 20, 2));
    const std::string shared = fmt::format(R"(trainer: {{precision: 32, accelerator: cpu, max_steps: 2}}
model:
  encoder_seq_length: 8
  micro_batch_size: 1
  global_batch_size: 12
  data: {{data_prefix: {0}/corpus, index_mapping_dir: {0}/cache, splits_string: "100,0", eod_mask_loss: true}}
)",
                                           folder.path());
    folder.write("new.yaml", shared + "  num_layers: 2\n  hidden_size: 64\n  num_attention_heads: 4\n");
    folder.write("tuned.yaml", shared + "  restore_from_path: " + folder / "base/final\n");
  }

  braid::Run prepared(const std::string& config, const std::string& name, Overrides overrides,
                      const Job& job) const {
    overrides.push_back("exp_manager.explicit_log_dir=" + folder / name);
    Settings settings(folder / config, overrides);
    Console silent(nullptr);
    return prepare_run(settings, silent, job);
  }

  // The most that any process reads.
  Reads launch(int processes, const std::string& config, const std::string& name,
               const Overrides& overrides) {
    Reads most;
    std::mutex mutex;
    on_processes(processes, [&](const Job& job) {
      Console console(nullptr);
      if (job.leads()) console.record_in(&(lines = {}));
      const Reads own = reads_of([&] { train(prepared(config, name, overrides, job), {}, console); });
      const std::scoped_lock lock(mutex);
      most = {std::max(most.files, own.files), std::max(most.bytes, own.bytes)};
    });
    return most;
  }
  void launch_alone(const std::string& name, const Overrides& overrides) {
    Console console(nullptr);
    console.record_in(&(lines = {}));
    train(prepared("new.yaml", name, overrides, {}), {}, console);
  }

  std::string said(const std::string& words) const {
    const auto line = std::ranges::find_if(lines, [&](const auto& text) { return text.starts_with(words); });
    return line == lines.end() ? "" : *line;
  }
  std::string result(const std::string& name) const {
    return read_bytes(folder / (name + "/final/model.safetensors"));
  }

  TemporaryFolder folder;
  std::vector<std::string> lines;  // the leader's, in the last launch
};

// Each launch makes one step, in which each data rank has one sample.
TEST_F(Launches, ARankReadsNoMoreAmong256RanksThanAmong8) {
  launch_alone("base", {});
  std::array<std::array<Reads, 2>, 2> reads;  // by size, and then of the first launch and of the resume
  for (size_t size = 0; size < 2; ++size) {
    const int ranks = size == 0 ? 8 : 256;
    std::filesystem::remove_all(folder / "cache");
    for (Reads& most : reads[size]) {
      most = launch(ranks, "tuned.yaml", std::to_string(ranks),
                    {"trainer.max_time=0", "trainer.max_steps=3", "model.tensor_model_parallel_size=2",
                     fmt::format("model.global_batch_size={}", ranks / 2)});
      fmt::print("{} ranks: at most {} files and {} bytes\n", ranks, most.files, most.bytes);
    }
    EXPECT_NE(said("resuming from"), "");
  }
  for (size_t which = 0; which < 2; ++which) {
    EXPECT_LE(reads[1][which].files, reads[0][which].files);
    EXPECT_LE(reads[1][which].bytes, reads[0][which].bytes);
  }
  EXPECT_GT(reads[0][1].bytes, std::ssize(result("base"))) << "the meter sees the weights being read";
}

TEST_F(Launches, DamageInAnyFileIsFoundAndAnotherLayoutGoesOnWithTheSameBits) {
  const Overrides exact{"trainer.exact=true", "trainer.max_steps=4",
                        "exp_manager.checkpoint_callback_params.save_top_k=-1"};
  launch_alone("whole", exact);
  const std::string hash = said("weights hash");
  Overrides one_step = exact;
  one_step.insert(one_step.end(), {"trainer.max_time=0", "model.tensor_model_parallel_size=2"});
  for (int step = 1; step <= 3; ++step) launch(6, "new.yaml", "run", one_step);
  for (const char* file : {"2/part-00005.safetensors", "3/blocks.bin"})
    File(folder / "run/checkpoints/step-0000000" + file, File::Mode::Append).write_at(20, "?");
  Overrides staged = exact;
  staged.insert(staged.end(), {"model.pipeline_model_parallel_size=2", "model.fsdp=true"});
  launch(4, "new.yaml", "run", staged);
  EXPECT_TRUE(said("resuming from").ends_with("step-00000001"));
  EXPECT_TRUE(path_exists(folder / "run/checkpoints/step-00000002.damaged"));
  EXPECT_EQ(result("run"), result("whole"));
  EXPECT_EQ(said("weights hash"), hash);
}

TEST_F(Launches, ACheckpointToGenerateFromIsCheckedOnce) {
  launch(4, "new.yaml", "run", {});
  const std::string checkpoint = folder / "run/checkpoints/step-00000002";
  const int64_t part = std::ssize(read_bytes(checkpoint + "/part-00000.safetensors"));
  on_processes(4, [&](const Job& job) {
    const Crew crew = job.crew();
    const auto open = [&] {
      const SavedModel model(checkpoint, {}, built_in_families(), silent_console(), {}, crew);
    };
    const Reads reads = reads_of([&] { crew.leader_first(open); });
    EXPECT_GT(reads.bytes, part / 2);
    EXPECT_LT(reads.bytes, 2 * part);
  });
}

TEST_F(Launches, WithoutCheckpointsTheResultIsTheSameAndNothingIsLeftOver) {
  const Overrides unsaved{"trainer.exact=true", "exp_manager.create_checkpoint_callback=false"};
  launch_alone("alone", unsaved);
  launch(3, "new.yaml", "run", unsaved);
  EXPECT_EQ(result("run"), result("alone"));
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder / "run"))
    EXPECT_TRUE(path_exists(folder / ("alone/" + path.filename().string()))) << path;
}

TEST_F(Launches, ProcessesWriteTheFilesOfAModelInTurnAndCheckThemInTurn) {
  launch_alone("base", {});
  const auto write = [&](const std::string& name, const Job& job) {
    hf::Pretrained base(folder / "base/final", built_in_families(), silent_console());
    const auto weights = base.open_weights();
    hf::ModelWriter writer(folder / name, base.stored(), *base.tokenizer(),
                           {.origin = weights, .most_bytes = 80'000, .writers = job});
    for (const LogicalTensor& tensor : weights->outline().tensors)
      writer.write(tensor.whole(), read_piece(*weights, tensor.whole()));
    writer.finish();
    return weights->fingerprint();
  };
  const uint64_t fingerprint = write("alone", {});
  on_processes(3, [&](const Job& job) {
    write("together", job);
    hf::Pretrained model(folder / "together", built_in_families(), silent_console());
    const Crew crew = job.crew();
    crew.leader_first([&] { EXPECT_EQ(model.open_weights(crew)->fingerprint(), fingerprint); });
  });
  std::vector<std::string> weights;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder / "alone")) {
    const std::string twin = folder / ("together/" + path.filename().string());
    EXPECT_EQ(read_bytes(twin), read_bytes(path)) << path;
    if (twin.ends_with(".safetensors")) weights.push_back(twin);
  }
  ASSERT_GT(weights.size(), 4);
  std::ranges::sort(weights);
  File(weights[2], File::Mode::Append).append("?");
  on_processes(3, [&](const Job& job) {
    hf::Pretrained model(folder / "together", built_in_families(), silent_console());
    const Crew crew = job.crew();
    crew.lead([&] { EXPECT_TRUE(refuses([&] { model.open_weights(crew); }, {weights[2], "is damaged"})); });
  });
}

TEST(HostMessages, ShortAndLongOnesReachTheFirstRankInOrder) {
  const auto bytes_from = [](int rank) {
    constexpr std::array kSizes{3, 0, 1'500'001, 7, 5'000'000, 0, 1'500'000};
    return std::string(kSizes[rank % kSizes.size()], static_cast<char>('a' + rank));
  };
  on_processes(23, [&](const Job& job) {
    Device device(make_cpu_backend({}));
    GroupSpec world{"world", std::vector<int>(job.size())};
    std::iota(world.ranks.begin(), world.ranks.end(), 0);
    std::vector<int> senders, expected;
    for (const int rank : world.ranks) {
      if (job.leads() && !bytes_from(rank).empty()) expected.push_back(rank);
    }
    gather_on_first(*job.transport()->join(world), device, bytes_from(job.rank()),
                    [&](int rank, std::string_view bytes) {
                      EXPECT_TRUE(bytes == bytes_from(rank)) << rank;
                      senders.push_back(rank);
                    });
    EXPECT_EQ(senders, expected);
  });
}

}  // namespace
}  // namespace braid::test

// Folders of shards, weights of 0, and the checkpoints of other frameworks, as a user names them.
#include "tests/launch/corpora.h"
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class Sources : public TinyProgramTest {
 protected:
  Sources() {
    write_unlabelled(folder / "joined", documents);
    for (size_t shard = 0; shard < 3; ++shard)
      write_unlabelled(folder / fmt::format("shards/{}", shard),
                       std::span(documents).subspan(40 * shard, 40));
  }

  static std::string train(const std::string& name, const std::string& data, const std::string& more = "") {
    return fmt::format("train tiny.yaml name={} 'model.data.data_prefix={}' {}", name, data, more);
  }

  Documents documents = drawn_documents(120, 40, 3);
};

TEST_F(Sources, AFolderOrAGlobOfShardsTrainsAsTheJoinedFileDoes) {
  ASSERT_TRUE(succeeds(train("joined", "joined")));
  folder.write("shards/README.md", "Three shards");
  ASSERT_TRUE(succeeds(train("folder", "shards")));
  const Outcome outcome = braid(train("glob", "shards/*.bin"));
  EXPECT_TRUE(mentions(outcome.out, {"data    shards/*.bin: "}));
  EXPECT_EQ(outcome.out.find("shards/"), outcome.out.rfind("shards/"));
  for (const char* run : {"folder", "glob"}) {
    EXPECT_EQ(weights(run), weights("joined"));
    EXPECT_EQ(metric(run, "val_loss"), metric("joined", "val_loss"));
  }
  EXPECT_TRUE(mentions(braid(train("glob", "shards/*.idx")).out, {"finished already"}));
  write_unlabelled(folder / "shards/1", drawn_documents(40, 40, 4));
  EXPECT_TRUE(is_refused(train("glob", "shards/*.bin"), {"contents of the data's files"}));
}

TEST_F(Sources, AShardThatDoesNotFitIsNamed) {
  folder.write("shards/notes.txt", "Some text");
  EXPECT_TRUE(is_refused(train("run", "shards"), {"both tokenized shards and other files", "notes.txt"}));
  folder.write("shards/3.bin", "");
  EXPECT_TRUE(is_refused(train("run", "shards/*.bin"), {"shards/3.idx", "missing"}));
  write_unlabelled(folder / "shards/3", Documents{{1, 256}, {300, 256}});
  EXPECT_TRUE(is_refused(train("run", "shards/*.bin"), {"shards/3.bin", "token 2", "300"}));
}

TEST_F(Sources, AStageGoesOnWhereTheShardsThatItHasSeenWere) {
  ASSERT_TRUE(succeeds(train("run", "shards")));
  write_unlabelled(folder / "shards/3", drawn_documents(40, 40, 5));
  const std::string stage = train("run", "shards", "trainer.max_steps=20 trainer.data_stage=2");
  EXPECT_TRUE(mentions(braid(stage + " trainer.max_time=0").out,
                       {"shards/0.bin with 2 more files goes on after its first 96 samples"}));
  EXPECT_TRUE(succeeds(stage));
}

TEST_F(Sources, ASourceOfWeightZeroIsValidatedOnAndGivesNoSample) {
  const std::string epoch = "trainer.max_steps=-1 trainer.max_epochs=1";
  ASSERT_TRUE(succeeds(train("alone", "joined", epoch)));
  EXPECT_TRUE(mentions(braid(train("zero", "[2,joined,0,text.txt]", epoch)).out, {"text.txt: 0 epochs"}));
  EXPECT_EQ(weights("zero"), weights("alone"));
  EXPECT_TRUE(mentions(read_bytes(folder / "runs/zero/metrics.jsonl"), {"val_loss_by_source", "text.txt"}));
  ASSERT_TRUE(succeeds(train("first", "[0,text.txt,1,joined,1,shards]")));
  const Json manifest = load_json(folder / "runs/first/checkpoints/step-00000012/manifest.json");
  EXPECT_EQ(manifest["stages"][0]["sources"][0]["drawn"], 0);
  EXPECT_TRUE(is_refused(train("none", "[0,joined,0,text.txt]"), {"every weight"}));
  EXPECT_TRUE(is_refused(train("less", "[1,joined,-1,text.txt]"), {"0 or more"}));
}

TEST_F(Sources, ACheckpointOfMegatronOrNemoIsRefusedWithItsConverter) {
  for (const char* file : {"megatron/latest_checkpointed_iteration.txt", "megatron/iter_0000100/__0_0.distcp",
                           "nemo/context/io.json", "nemo/weights/common.pt"})
    folder.write(file, "");
  for (const std::string command : {"train tiny.yaml model.restore_from_path=", "generate --prompt a ",
                                    "train tiny.yaml exp_manager.resume_from_checkpoint="}) {
    for (const char* name : {"megatron", "megatron/iter_0000100"})
      EXPECT_TRUE(is_refused(command + name, {"of Megatron", "AutoBridge.export_ckpt"}));
    for (const char* name : {"nemo", "nemo/weights"})
      EXPECT_TRUE(is_refused(command + name, {"of NeMo 2", "llm.export_ckpt"}));
  }
}

}  // namespace
}  // namespace braid::test

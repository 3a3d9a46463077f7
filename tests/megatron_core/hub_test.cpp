// Hub names and the Hugging Face cache, against servers on the loopback interface.
#include <cstdlib>
#include <filesystem>

#include "megatron_core/hub/model_files.h"
#include "tests/support/helpers.h"
#include "tests/support/mock_server.h"

namespace braid::test {
namespace {

constexpr const char* kIdentity = "X-Repo-Commit: c0ffee\r\nETag: \"abc\"\r\n";

class Hub : public testing::Test {
 protected:
  void point_at(const MockServer& server) const {
    setenv("HF_ENDPOINT", server.url().c_str(), 1);
    setenv("HF_HOME", home.path().c_str(), 1);
    setenv("HF_TOKEN", "secret", 1);
    setenv("no_proxy", "*", 1);
    unsetenv("HF_HUB_CACHE");
    unsetenv("HF_HUB_OFFLINE");
  }
  static std::optional<std::string> find(const std::string& file) {
    return ModelFiles("org/model", silent_console()).find(file);
  }
  static std::string contents(const std::string& file) {
    return read_bytes(ModelFiles("org/model", silent_console()).require(file));
  }

  TemporaryFolder home;
};

TEST_F(Hub, DownloadsOnceIntoTheStandardCache) {
  MockServer hub([](const std::string& request) {
    if (request.starts_with("HEAD /org/model/resolve/main/config.json "))
      return http_response(200, kIdentity);
    return request.starts_with("GET /org/model/resolve/c0ffee/config.json ") ? http_response(200, "", "{}")
                                                                             : http_response(404);
  });
  point_at(hub);
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_EQ(find("config.json"), home / "hub/models--org--model/snapshots/c0ffee/config.json");
    EXPECT_EQ(find("absent.json"), std::nullopt);
  }
  ASSERT_EQ(hub.requests().size(), 3);
  EXPECT_TRUE(mentions(hub.requests()[2], {"/resolve/c0ffee/absent.json", "Authorization: Bearer secret"}));
  EXPECT_EQ(read_bytes(home / "hub/models--org--model/refs/main"), "c0ffee");
  EXPECT_EQ(std::filesystem::read_symlink(home / "hub/models--org--model/snapshots/c0ffee/config.json"),
            "../../blobs/abc");

  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(contents("config.json"), "{}");
  EXPECT_TRUE(refuses([] { contents("other.json"); }, {"other.json", "HF_HUB_OFFLINE"}));
  EXPECT_EQ(hub.requests().size(), 3);
}

TEST_F(Hub, TheTokenNeverFollowsARedirectToAnotherHost) {
  MockServer store([](const std::string&) { return http_response(200, "ETag: \"other\"\r\n", "weights"); });
  MockServer hub([&](const std::string&) {
    return http_response(
        302, "X-Repo-Commit: c0ffee\r\nX-Linked-ETag: \"abc\"\r\nLocation: " + store.url() + "/blob\r\n",
        "moved");
  });
  point_at(hub);
  EXPECT_EQ(contents("model.safetensors"), "weights");
  EXPECT_TRUE(path_exists(home / "hub/models--org--model/blobs/abc"));
  EXPECT_TRUE(mentions(hub.requests().at(0), {"secret"}));
  ASSERT_EQ(store.requests().size(), 2);
  for (const std::string& request : store.requests()) EXPECT_FALSE(mentions(request, {"secret"}));
}

TEST_F(Hub, AFailedAttemptsHeadersDoNotNameTheFile) {
  int answered = 0;
  MockServer hub([&](const std::string&) {
    return ++answered == 1 ? http_response(503, "ETag: \"error\"\r\n")
                           : http_response(200, kIdentity, answered == 2 ? "" : "{}");
  });
  point_at(hub);
  EXPECT_EQ(contents("config.json"), "{}");
  EXPECT_TRUE(path_exists(home / "hub/models--org--model/blobs/abc"));
}

TEST_F(Hub, TriesAgainFromWhereItGotTo) {
  const std::string whole = http_response(200, "", "0123456789");
  const std::vector<std::string> answers{http_response(503), http_response(200, kIdentity),
                                         whole.substr(0, whole.size() - 6),
                                         http_response(206, "Content-Range: bytes 4-9/10\r\n", "456789")};
  MockServer hub([&, turn = 0](const std::string&) mutable { return answers.at(turn++); });
  point_at(hub);
  EXPECT_EQ(contents("file"), "0123456789");
  EXPECT_TRUE(mentions(hub.requests().at(3), {"Range: bytes=4-"}));
}

TEST_F(Hub, AMistypedNameIsAnErrorAndLeavesNothingBehind) {
  MockServer hub([](const std::string& request) {
    return http_response(request.find("gated") != std::string::npos ? 401 : 404);
  });
  point_at(hub);
  const auto refused = [](const std::string& name, const std::string& reason) {
    return refuses([&] { ModelFiles(name, silent_console()).require("config.json"); }, {name, reason});
  };
  EXPECT_TRUE(refused("./typo", "no folder"));
  EXPECT_TRUE(refused("runs/typo/final", "no folder"));
  EXPECT_TRUE(refused(home.path(), "has no config.json"));
  EXPECT_TRUE(hub.requests().empty());
  EXPECT_TRUE(refused("org/typo", "no model of that name"));
  EXPECT_TRUE(refused("org/gated", "HF_TOKEN"));
  EXPECT_TRUE(refuses([] { find("../outside"); }, {"not the name of a file"}));
  EXPECT_TRUE(std::filesystem::is_empty(home.path()));
}

}  // namespace
}  // namespace braid::test

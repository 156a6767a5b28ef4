#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/string_util.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/hub_model.h"
#include "checkpoint/hub/partial_file.h"
#include "checkpoint/hub/retry.h"
#include "checkpoint/hub/selection.h"
#include "support/support.h"

namespace snug::hub {
namespace {

using Names = std::vector<std::string>;
using testing::ElementsAre;

// From `sha256sum` and `git hash-object`.
constexpr const char* kHelloSha256 = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";
constexpr const char* kHelloGitBlob = "ce013625030ba8dba906f756967f9e9ca394464a";

TEST(HubNames, IdsAreToldFromPaths) {
  for (const char* id : {"gpt2", "a/b", "Qwen/Qwen2.5-0.5B", "a_/b@v1.0", "a/b@refs/pr/1"}) {
    EXPECT_TRUE(is_hub_id(id)) << id;
  }
  for (const char* path : {"", "/a", "a/", "a/b/c", "./a", "../a", "~/a", "a--b/c", "a/b@", "a/b@../x", "a b",
                           "a/b@x\n", "a/model.safetensors", "model.tar.gz", "https://a/b"}) {
    EXPECT_FALSE(is_hub_id(path)) << path;
  }
  EXPECT_EQ(parse_model_id("a/b")->revision, "main");
  EXPECT_EQ(parse_model_id("a/b@refs/pr/1")->repository, "a/b");
}

TEST(HubNames, OnlyDownwardPathsAreSafe) {
  EXPECT_TRUE(is_safe_path("folder/a b..c.json"));
  for (const char* path : {"", "/a", "..", "a/../../b", "a//b", "a/.", "a\\b", "a\x1b"}) {
    EXPECT_FALSE(is_safe_path(path)) << path;
  }
  EXPECT_FALSE(is_safe_path(std::string("a\0b", 3)));
  for (const char* word : {"", ".", "..", "a/b", "a b"}) EXPECT_FALSE(is_safe_word(word)) << word;
}

TEST(HubNames, UrlsAndEtags) {
  EXPECT_EQ(url_encode("refs/pr/1 é#"), "refs%2Fpr%2F1%20%C3%A9%23");
  EXPECT_EQ(url_encode("a/b?", "/"), "a/b%3F");
  EXPECT_EQ(origin_of("HTTPS://me:secret@Hub.example:8443/a@b?c"), "https://hub.example:8443");
  EXPECT_EQ(origin_of("https://hub.example@other.example#x"), "https://other.example");
  EXPECT_EQ(bare_etag("W/\"abc\""), "abc");
}

Names small_files_of(const Names& names) {
  return choose_small_files(names, [&](const std::string& name) {
    return std::find(names.begin(), names.end(), name) != names.end();
  });
}

TEST(HubSelection, OldTokenizerFilesAreOnlyAFallback) {
  EXPECT_THAT(small_files_of({"README.md", "merges.txt", "tokenizer.json", "tokenizer.model", "vocab.json"}),
              ElementsAre("tokenizer.json"));
  EXPECT_THAT(small_files_of({"additional_chat_templates/rag.jinja", "merges.txt", "vocab.json"}),
              ElementsAre("vocab.json", "merges.txt", "additional_chat_templates/rag.jinja"));
}

TEST(HubSelection, AnOddNameCountsOnlyAlone) {
  const Names usual = weight_candidates({});
  EXPECT_EQ(weight_candidates({"consolidated.safetensors", "gptq.safetensors", "old/x.safetensors"})[2],
            "gptq.safetensors");
  EXPECT_EQ(weight_candidates({"a.safetensors", "b.safetensors"}), usual);
  EXPECT_EQ(weight_candidates({"a.safetensors", "model.safetensors.index.json"}), usual);
  EXPECT_EQ(weight_candidates({"model-00001-of-00002.safetensors"}), usual);
  EXPECT_EQ(weight_candidates({"adapter_model.safetensors"}), usual);
}

TEST(HubSelection, ReadsAnIndex) {
  const TempFolder folder;
  const auto read = [&](const char* text) { return read_shard_names(folder.write("index.json", text)); };
  EXPECT_THAT(read(R"({"metadata": {"x": "y"}, "weight_map": {"p": "b", "q": "a", "r": "b"}})"),
              ElementsAre("a", "b"));
  EXPECT_TRUE(is_refused({"index.json", "../a"}, [&] { read(R"({"weight_map": {"p": "../a"}})"); }));
  EXPECT_TRUE(is_refused({"weight_map"}, [&] { read("[]"); }));
}

std::optional<double> wait_asked_by(const Response& response) {
  try {
    throw_if_busy(response);
  } catch (const Setback& setback) {
    return setback.wait_seconds.value_or(-1);
  }
  return std::nullopt;
}

TEST(HubRetry, ReadsTheWaitThatTheServerAsks) {
  EXPECT_EQ(wait_asked_by({429, {{"ratelimit", "\"api\";r=0;t=55"}}}), 55);
  EXPECT_EQ(wait_asked_by({503, {{"retry-after", "7"}}}), 7);
  EXPECT_EQ(wait_asked_by({503, {{"ratelimit", "\"api\";r=9;t=55"}}}), -1);
  EXPECT_EQ(wait_asked_by({404}), std::nullopt);
}

TEST(HubPartialFile, TheChecksumCoversTheResumedPart) {
  for (const char* etag : {kHelloSha256, kHelloGitBlob}) {
    for (const std::string_view kept : {"hel", "hex"}) {
      const TempFolder folder;
      Reporter reporter;
      const RemoteFile file{"commit", "name", etag, 6};
      PartialFile partial(folder.write("partial", kept), file, reporter);
      partial.append("lo\n");
      EXPECT_EQ(partial.finish_as(folder.path() + "/blob"), kept == "hel");
      EXPECT_EQ(list_folder(folder.path()), kept == "hel" ? Names{"blob"} : Names{});
    }
  }
}

TEST(HubPartialFile, AnOverlongOneStartsAgain) {
  const TempFolder folder;
  Reporter reporter;
  const RemoteFile file{"commit", "name", kHelloSha256, 6};
  PartialFile partial(folder.write("partial", "hello\nand more"), file, reporter);
  partial.append("hello\n");
  ASSERT_TRUE(partial.finish_as(folder.path() + "/blob"));
  EXPECT_EQ(try_read_file(folder.path() + "/blob"), "hello\n");
}

TEST(HubCache, LinksNestedFilesAndFindsTheLongestPartial) {
  const TempFolder folder;
  const Cache cache(folder.path(), "a/b");
  const RemoteFile file{"commit", "deep/name", "etag", 6};
  folder.write("models--a--b/blobs/etag.incomplete", "h");
  folder.write("models--a--b/blobs/etag.0123abcd.incomplete", "hell");
  folder.write("models--a--b/blobs/etag2.incomplete", "other");
  EXPECT_EQ(cache.missing_bytes(file), 2);
  folder.write("models--a--b/blobs/etag", "hello\n");
  EXPECT_EQ(cache.missing_bytes(file), 0);
  cache.link_blob(file);
  EXPECT_EQ(try_read_file(cache.snapshot_path("commit", "deep/name")), "hello\n");
}

// Each test starts with none of the Hub's variables set, and a home of its own.
class HubEnvironment : public testing::Test {
 protected:
  HubEnvironment() {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string name(split(*entry, '=')[0]);
      if (name.starts_with("HF_") || name.starts_with("HUGGING") || name == "TRANSFORMERS_OFFLINE" ||
          name == "XDG_CACHE_HOME" || name == "HOME") {
        saved[name] = *entry + name.size() + 1;
      }
    }
    for (const auto& variable : saved) unsetenv(variable.first.c_str());
    set("HOME", home.path());
  }
  ~HubEnvironment() override {
    for (const std::string& name : added) unsetenv(name.c_str());
    for (const auto& [name, value] : saved) setenv(name.c_str(), value.c_str(), 1);
  }
  void set(const std::string& name, const std::string& value) {
    added.push_back(name);
    setenv(name.c_str(), value.c_str(), 1);
  }

  TempFolder home;
  std::map<std::string, std::string> saved;
  Names added;
};

TEST_F(HubEnvironment, EachCacheVariableBeatsTheOneBefore) {
  EXPECT_EQ(read_settings().cache_folder, home.path() + "/.cache/huggingface/hub");
  set("XDG_CACHE_HOME", "/xdg");
  EXPECT_EQ(read_settings().cache_folder, "/xdg/huggingface/hub");
  set("HF_HOME", "~/hf");
  EXPECT_EQ(read_settings().cache_folder, home.path() + "/hf/hub");
  set("HUGGINGFACE_HUB_CACHE", "/old");
  EXPECT_EQ(read_settings().cache_folder, "/old");
  set("HF_HUB_CACHE", "/new");
  EXPECT_EQ(read_settings().cache_folder, "/new");
}

TEST_F(HubEnvironment, FindsTheToken) {
  home.write(".cache/huggingface/token", "\xef\xbb\xbfsaved\r\n");
  EXPECT_EQ(read_settings().token, "saved");
  set("HF_TOKEN_PATH", home.write("elsewhere", "other"));
  EXPECT_EQ(read_settings().token, "other");
  set("HF_TOKEN", "given");
  EXPECT_EQ(read_settings().token, "given");
  set("HF_TOKEN", "two\nlines");
  EXPECT_TRUE(is_refused({"HF_TOKEN", "line break"}, read_settings));
  set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "TRUE");
  EXPECT_EQ(read_settings().token, "");
}

TEST_F(HubEnvironment, AProfileIsTheOnlySourceOfItsToken) {
  home.write(".cache/huggingface/stored_tokens",
             "[work]\nhf_token = plain\n\n[oauth-work]\nrefresh_token = r\nhf_token = "
             "chosen\n\n[oauth-x]\nhf_token = x\n");
  set("HF_TOKEN", "given");
  set("HF_PROFILE", "work");
  EXPECT_EQ(read_settings().token, "chosen");
  set("HF_PROFILE", "absent");
  EXPECT_EQ(read_settings().token, "");
}

TEST_F(HubEnvironment, ChecksTimeoutsAndTheEndpoint) {
  set("HF_HUB_ETAG_TIMEOUT", "1500000000");
  EXPECT_EQ(read_settings().answer_timeout_seconds, 600);
  set("HF_HUB_DOWNLOAD_TIMEOUT", "soon");
  EXPECT_TRUE(is_refused({"HF_HUB_DOWNLOAD_TIMEOUT", "soon"}, read_settings));
  set("HF_ENDPOINT", "hub.example");
  EXPECT_TRUE(is_refused({"HF_ENDPOINT"}, read_settings));
}

TEST_F(HubEnvironment, OfflineTakesWholeWeightsOverPartOfBetterOnes) {
  set("HF_HUB_CACHE", home.path());
  set("HF_HUB_OFFLINE", "yes");
  home.write("models--a--b/refs/main", "abc\n");
  home.write("models--a--b/snapshots/abc/model.safetensors.index.json", R"({"weight_map": {"w": "shard"}})");
  Reporter reporter;
  EXPECT_TRUE(is_refused({"HF_HUB_OFFLINE"}, [&] { HubModel("a/b", reporter).fetch_weights(); }));
  const std::string weights = home.write("models--a--b/snapshots/abc/pytorch_model.bin", "");
  HubModel model("a/b", reporter);
  EXPECT_EQ(model.weights_path(), weights);
  EXPECT_EQ(model.missing_weight_bytes(), 0);
}

}  // namespace
}  // namespace snug::hub

#include <unistd.h>
#include <zlib.h>

#include "base/mutation.h"
#include "checkpoint/archive/packed_tree.h"
#include "checkpoint/archive/unpack.h"
#include "checkpoint/tar_builder.h"
#include "checkpoint/weight_files.h"
#include "support/support.h"

namespace snug {
namespace {

using Names = std::vector<std::string>;

std::string gzip(std::string content) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, content.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(content.data());
  stream.avail_in = content.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

struct PassCounter : Reporter {
  void progress(std::string_view /*task*/, uint64_t done_bytes, uint64_t total_bytes) override {
    passes += done_bytes == total_bytes ? 1 : 0;
  }
  int passes = 0;
};

const std::string kWeights = safetensors_with("t", 3000);
const std::string kModel = tar::file("config.json", "{}") + tar::file("model.safetensors", kWeights);

class Archive : public testing::Test {
 protected:
  void pack(const std::string& members) const { folder.write("model.tar.gz", gzip(members + tar::kEnd)); }
  std::string unpack(const std::string& rest = "") { return unpack_model({path, rest}, cache, reporter); }

  // What the cache holds for the one archive that it has seen.
  [[nodiscard]] Names cached() const {
    return list_folder(cache + "/unpacked/" + list_folder(cache + "/unpacked").at(0));
  }

  TempFolder folder;
  const std::string path = folder.path() + "/model.tar.gz";
  const std::string cache = folder.path() + "/cache";
  PassCounter reporter;
};

TEST_F(Archive, OnlyWhatTheModelNeedsIsKeptAndInOnePass) {
  pack(tar::file("w/pytorch_model.bin", "twin") + tar::file("w/checkpoint-5/model.safetensors", "old") +
       tar::file("w/checkpoint-5/config.json", "old") + tar::file("w/model.safetensors", kWeights) +
       tar::file("w/optimizer.pt", "state") + tar::file("w/config.json", "{}") +
       tar::file("w/train.json", "[]") + tar::file("code/inference.py", "pass"));
  const std::string model = unpack();
  EXPECT_EQ(list_folder(model), (Names{".receipt", "code", "config.json", "model.safetensors"}));
  EXPECT_EQ(try_read_file(model + "/model.safetensors"), kWeights);
  EXPECT_EQ(unpack(), model);
  EXPECT_EQ(reporter.passes, 1);
  EXPECT_EQ(cached(), (Names{name_of(model), "lock"}));
  EXPECT_EQ(try_read_file(unpack("w/checkpoint-5") + "/model.safetensors"), "old");
}

TEST_F(Archive, LinksToUnlikelyNamesCostAPassForTheConfigAndOneForTheRest) {
  pack(tar::file("store/1", "{}") + tar::symlink("config.json", "store/1") +
       tar::hard_link("tokenizer_config.json", "store/1") + tar::file("store/2", kWeights) +
       tar::symlink("model.safetensors", "store/2"));
  const std::string model = unpack();
  EXPECT_EQ(try_read_file(model + "/config.json"), "{}");
  EXPECT_EQ(try_read_file(model + "/tokenizer_config.json"), "{}");
  EXPECT_EQ(try_read_file(model + "/model.safetensors"), kWeights);
  EXPECT_EQ(reporter.passes, 3);
}

TEST_F(Archive, AChangedArchiveOrCacheIsUnpackedAgain) {
  pack(kModel);
  const std::string model = unpack();
  ASSERT_EQ(unlink((model + "/config.json").c_str()), 0);
  EXPECT_EQ(try_read_file(unpack() + "/config.json"), "{}");
  pack(kModel + tar::file("config.json", "[]"));
  EXPECT_EQ(try_read_file(unpack() + "/config.json"), "[]");
  EXPECT_FALSE(is_folder(model));
}

TEST_F(Archive, GzipMembersJoinAndPaddingIsPassedOver) {
  const std::string whole = kModel + tar::kEnd;
  folder.write("model.tar.gz",
               gzip(whole.substr(0, 2000)) + gzip("") + gzip(whole.substr(2000)) + std::string(99, '\0'));
  EXPECT_EQ(try_read_file(unpack() + "/model.safetensors"), kWeights);
}

TEST_F(Archive, DamageLeavesNothingBehind) {
  const std::string good = gzip(kModel + tar::kEnd);
  std::string wrong_checksum = good;
  wrong_checksum[good.size() - 8] ^= 1;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {wrong_checksum, "damaged"},
      {good.substr(0, good.size() - 1), "truncated"},
      {gzip(kModel), "truncated"},
      {gzip(kModel.substr(0, 2000)), "truncated"},
      {gzip(kWeights), "no valid tar header"},
      {gzip(kModel + tar::file("../escaped.json", "{}") + tar::kEnd), "outside"},
      {gzip(kModel + tar::symlink("tokenizer.json", "../x") + tar::kEnd), "link to '../x'"},
      {gzip(tar::file("model.safetensors", kWeights) + tar::kEnd), "no config.json"},
      {gzip(tar::file("notes.txt", "") + tar::kEnd), "it holds notes.txt"}};
  for (const auto& damaged : cases) {
    folder.write("model.tar.gz", damaged.first);
    EXPECT_TRUE(is_refused({path, damaged.second}, [&] { unpack(); }));
    EXPECT_EQ(cached(), Names{"lock"});
  }
}

TEST_F(Archive, WhereRoomIsShortItIsCheckedBeforeWeightsAreWritten) {
  pack(tar::file("model.safetensors", std::string(3 * kMiB, 'w')));
  const InputFile file(path);
  const TempFolder work;
  uint64_t free_bytes = 2 * kMiB;
  archive::PackedTree tree(file, work.path(), [&] { return free_bytes; }, reporter);
  const auto extract = [&] { tree.extract(path, {"model.safetensors"}, cache); };
  EXPECT_TRUE(fails_with(ErrorKind::failed, {"needs 4.00 MiB", "only 2.00 MiB", "SNUG_CACHE"}, extract));
  EXPECT_EQ(list_folder(work.path()), Names{});
  free_bytes = 4 * kMiB;
  extract();
  EXPECT_EQ(InputFile(cache + "/model.safetensors").size_bytes(), 3 * kMiB);
}

TEST_F(Archive, AMutatedOneGivesTheTrueFilesOrNone) {
  read_mutations(gzip(kModel + tar::kEnd), 150, [&](const std::string& bytes) {
    folder.write("model.tar.gz", bytes);
    EXPECT_EQ(try_read_file(unpack() + "/model.safetensors"), kWeights);
  });
}

}  // namespace
}  // namespace snug

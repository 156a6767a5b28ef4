#include "checkpoint/model_path.h"

#include <unistd.h>

#include "base/arena.h"
#include "base/byte_size.h"
#include "base/disk.h"
#include "base/mutation.h"
#include "base/uncached_file.h"
#include "checkpoint/tar_builder.h"
#include "support/support.h"

namespace snug {
namespace {

using Names = std::vector<std::string>;

class ModelPaths : public testing::Test {
 protected:
  [[nodiscard]] std::string at(std::string_view name) const { return join_path(folder.path(), name); }
  [[nodiscard]] std::string text(std::string_view name) const {
    return model_path::read_text_file(at(name), 1000);
  }
  void pack(const std::string& members) const { folder.write("a.tar", members + tar::kEnd); }

  TempFolder folder;
};

TEST_F(ModelPaths, APathLeadsThroughATar) {
  pack(tar::entry('5', "/") + tar::file("./w/b", "old") + tar::file("w/a", "\xef\xbb\xbfone") +
       tar::file("w//./b", "two") + tar::file("w-x/deep/c", "") + tar::file("w/._a", "") +
       tar::file("__MACOSX/w/a", "") + tar::file("w/code/inference.py", ""));
  EXPECT_TRUE(model_path::is_file(at("a.tar")) && !model_path::is_folder(at("a.tar")));
  EXPECT_TRUE(model_path::is_folder(at("a.tar/")) && !model_path::is_file(at("a.tar/")));
  EXPECT_TRUE(model_path::is_file(at("a.tar/w/a")) && !model_path::is_file(at("a.tar/w/z")) &&
              !model_path::is_folder(at("a.tar/w/a")));
  EXPECT_EQ(model_path::list_folder(at("a.tar")), (Names{"w", "w-x"}));
  EXPECT_EQ(model_path::list_folder(at("a.tar/w/")), (Names{"a", "b", "code"}));
  EXPECT_EQ(text("a.tar/w/a"), "one");
  EXPECT_EQ(text("a.tar/w/b"), "two");
  EXPECT_TRUE(is_refused({"a.tar/w/z", "no such file"}, [&] { return text("a.tar/w/z"); }));
  EXPECT_TRUE(is_refused({"limit"}, [&] { return model_path::read_text_file(at("a.tar/w/b"), 2); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::failed, {"early"}, [&] { return model_path::open(at("a.tar/w/b")).read(0, 4); }));

  pack(tar::file("new", ""));
  EXPECT_EQ(model_path::list_folder(at("a.tar/")), Names{"new"});
  folder.write("plain", std::string(2000, 'x'));
  EXPECT_FALSE(model_path::is_file(at("plain/x")) || model_path::is_folder(at("plain/")));
}

TEST_F(ModelPaths, LongNamesComeInThreeForms) {
  const std::string gnu(300, 'g');
  const std::string pax = "é " + std::string(300, 'p');
  std::string prefixed = tar::file("name", "3");
  prefixed = tar::sealed(prefixed.replace(345, 6, "prefix"));
  pack(tar::entry('g', "global", "9 a=note\n") + tar::entry('L', "", gnu + '\0') + tar::file("cut", "1") +
       tar::pax({"path=" + pax, "mtime=1.5"}) + tar::file("cut", "2") + prefixed + tar::entry('K', "", gnu) +
       tar::symlink("to gnu", "cut") + tar::pax({"linkpath=" + pax}) + tar::hard_link("to pax", "cut"));
  EXPECT_EQ(text("a.tar/to gnu") + text("a.tar/to pax") + text("a.tar/prefix/name"), "123");
}

TEST_F(ModelPaths, SizesOver8GiBComeInTwoForms) {
  constexpr uint64_t kBytes = 9 * kGiB;
  std::string binary = tar::file("big", "");
  binary = tar::sealed(binary.replace(124, 12, "\x80\0\0\0\0\0\0\2\x40\0\0\0", 12));
  for (const std::string& header :
       {binary, tar::pax({fmt::format("size={}", kBytes)}) + tar::file("big", "")}) {
    const std::string path = folder.write("a.tar", header);
    ASSERT_EQ(truncate(path.c_str(), static_cast<off_t>(header.size() + kBytes)), 0);
    UncachedWriter(path, kMiB, [](const std::string&) {
      FAIL();
    }).append(tar::file("after", "!") + tar::kEnd);
    EXPECT_EQ(model_path::open(at("a.tar/big")).size_bytes(), kBytes);
    EXPECT_EQ(text("a.tar/after"), "!");
  }
}

TEST_F(ModelPaths, LinksInATarAreFollowedOnlyInsideIt) {
  folder.write("outside", "not the archive's");
  pack(tar::symlink("s/c/config", "../../blobs/1") + tar::file("blobs/1", "one") +
       tar::symlink("main", "s/c") + tar::hard_link("hard", "./blobs/1") + tar::symlink("up", "../outside") +
       tar::symlink("absolute", at("outside")) + tar::hard_link("hard up", "../outside") +
       tar::symlink("loop", "loop") + tar::symlink("dangling", "blobs/2"));
  EXPECT_EQ(text("a.tar/main/config") + text("a.tar/hard"), "oneone");
  EXPECT_EQ(model_path::list_folder(at("a.tar/main")), Names{"config"});
  for (const std::string name : {"up", "absolute", "hard up", "loop", "dangling"}) {
    EXPECT_TRUE(is_refused({name, "link", "tar -h"}, [&] { return text("a.tar/" + name); }));
  }
  EXPECT_FALSE(model_path::is_file(at("a.tar/../outside")));
}

TEST_F(ModelPaths, UnsafeOrDamagedTarsAreRefused) {
  const std::string good = tar::file("a", std::string(600, 'a'));
  std::string crowd;
  for (int number = 0; number < 12'000; ++number) crowd += tar::file(std::to_string(number), "");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {tar::file("x/../../b", "") + tar::kEnd, "outside"},
      {tar::file("/b", "") + tar::kEnd, "outside"},
      {tar::symlink("l", "..") + tar::file("l/b", "") + tar::kEnd, "behind a link"},
      {"", "truncated"},
      {good.substr(0, 700), "truncated"},
      {"?" + good.substr(1) + tar::kEnd, "no valid tar header at byte 1536"},
      {tar::entry('x', "", "99 path=b\n") + good + tar::kEnd, "pax"},
      {tar::pax({"size=-1"}) + good + tar::kEnd, "impossible size"},
      {tar::entry('L', "", std::string(5000, 'n')) + good + tar::kEnd, "4096"},
      {tar::entry('S', "a") + tar::kEnd, "sparse"},
      {tar::pax({"GNU.sparse.name=a"}) + tar::file("GNUSparseFile.0/a", "") + tar::kEnd, "sparse"},
      {crowd + tar::kEnd, "too many files"}};
  for (size_t number = 0; number < cases.size(); ++number) {
    const std::string path = folder.write(fmt::format("{}.tar", number), good + cases[number].first);
    EXPECT_TRUE(is_refused({path, cases[number].second}, [&] { return model_path::open(path + "/a"); }));
  }
}

TEST_F(ModelPaths, MutatedTarsNeverLeadOutOfTheFile) {
  const std::string archive = tar::pax({"path=w/long", "size=3"}) + tar::file("x", "abc") +
                              tar::entry('L', "", "w/gnu") + tar::symlink("y", "../w/long") +
                              tar::hard_link("w/hard", "w/long") + tar::kEnd;
  int round = 0;
  read_mutations(archive, 600, [&](std::string bytes) {
    // Otherwise the checksums would catch nearly all.
    for (const size_t header : {0, 1024, 2048, 3072, 3584}) {
      if (header + 512 <= bytes.size()) bytes = tar::sealed(bytes, header);
    }
    const std::string inside = folder.write(std::to_string(++round), bytes) + "/w/";
    for (const std::string& name : model_path::list_folder(inside)) {
      const InputFile member = model_path::open(inside + name);
      EXPECT_LE(member.start_bytes() + member.size_bytes(), bytes.size());
    }
  });
}

TEST_F(ModelPaths, AMemberIsStreamedUntilItsArchiveChanges) {
  pack(tar::file("a", "1") + tar::file("b", "0123456789"));
  const StampedPath seen = model_path::open(at("a.tar/b")).stamped_path();
  Arena arena(BlockSource::buffer_bytes(4));
  const std::byte* const got = UncachedFile(seen).read(3, 4, arena.take_bytes(arena.unused_bytes()));
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(got), 4), "3456");

  pack(tar::file("b", "0123456789"));
  EXPECT_TRUE(fails_with(ErrorKind::failed, {"a.tar/b", "changed while in use"},
                         [&] { UncachedFile{seen}.check(); }));
}

}  // namespace
}  // namespace snug

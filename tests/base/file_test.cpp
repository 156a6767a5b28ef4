#include "base/file.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/byte_stream.h"
#include "base/disk.h"
#include "support/support.h"

namespace snug {
namespace {

using Names = std::vector<std::string>;

class Files : public testing::Test {
 protected:
  [[nodiscard]] std::string at(std::string_view name) const { return join_path(folder.path(), name); }
  [[nodiscard]] std::string text(std::string_view name) const { return read_text_file(at(name), 1000); }

  TempFolder folder;
};

TEST(Paths, AreJoinedAndSplit) {
  EXPECT_EQ(join_path("a", "b"), "a/b");
  EXPECT_EQ(join_path("a/", "b"), "a/b");
  EXPECT_EQ(join_path("", "b"), "b");
  EXPECT_EQ(folder_of("a/b/c"), "a/b");
  EXPECT_EQ(folder_of("/c"), "/");
  EXPECT_EQ(folder_of("c"), ".");
  EXPECT_EQ(name_of("a/b"), "b");
  EXPECT_EQ(name_of("b"), "b");
}

TEST_F(Files, AreReadAtAnyOffsetButNotPastTheirEnd) {
  const InputFile file(folder.write("f", "0123456789"));
  EXPECT_EQ(file.read(3, 4), "3456");
  EXPECT_EQ(file.read(10, 0), "");
  EXPECT_TRUE(fails_with(ErrorKind::failed, {"ends early"}, [&] { return file.read(8, 3); }));
  folder.write("f", "01");
  EXPECT_TRUE(fails_with(ErrorKind::failed, {"at byte 2"}, [&] { return file.read(0, 5); }));
}

TEST_F(Files, APartIsReadAsAFileOfItsOwn) {
  const InputFile part("middle", FilePart{folder.write("f", "0123456789"), 2, 5});
  EXPECT_EQ(part.read(1, 3), "345");
  EXPECT_EQ(part.read_text(5), "23456");
  EXPECT_TRUE(is_refused({"middle", "limit"}, [&] { return part.read_text(4); }));
  EXPECT_TRUE(fails_with(ErrorKind::failed, {"middle", "ends early"}, [&] { return part.read(3, 3); }));
}

TEST_F(Files, OnlyRegularOnesOpen) {
  ASSERT_EQ(mkfifo(at("pipe").c_str(), 0600), 0);
  EXPECT_TRUE(is_refused({"pipe", "not a regular file"}, [&] { return InputFile(at("pipe")); }));
  EXPECT_TRUE(is_refused({"not a regular file"}, [&] { return InputFile(folder.path()); }));
  EXPECT_TRUE(is_refused({"absent", "No such file"}, [&] { return InputFile(at("absent")); }));
  EXPECT_EQ(try_read_file(at("absent")), std::nullopt);
}

TEST_F(Files, TextIsDecodedAndBounded) {
  folder.write("marked", "\xef\xbb\xbfhi");
  folder.write("long", std::string(1001, 'x'));
  folder.write("pointer", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_EQ(text("marked"), "hi");
  EXPECT_TRUE(is_refused({"long", "limit"}, [&] { return text("long"); }));
  EXPECT_TRUE(is_refused({"git lfs pull"}, [&] { return text("pointer"); }));
  EXPECT_EQ(list_folder(folder.path()), (Names{"long", "marked", "pointer"}));
}

TEST_F(Files, StreamsReadAndSkip) {
  std::string content;
  for (int number = 0; content.size() < 600'000; ++number) content += std::to_string(number);
  const InputFile file(folder.write("f", content));
  FileStream part(file, 10, 20'000);
  EXPECT_EQ(part.read(5000), content.substr(10, 5000));
  EXPECT_TRUE(part.skip(14'000));
  EXPECT_EQ(part.read(5000), content.substr(19'010, 1000));
  EXPECT_EQ(part.position_bytes(), 20'000U);
  EXPECT_FALSE(part.skip(1));
  EXPECT_TRUE(UncachedStream(file).read(SIZE_MAX) == content);
}

TEST_F(Files, AWriterGoesOnWhereTheFileEnds) {
  const auto fail_to_write = [](const std::string& path) { fail("{}: no", path); };
  UncachedWriter writer(folder.write("f", "kept"), 4096, fail_to_write);
  writer.append(std::string(10'000, 'x'));
  writer.finish();
  EXPECT_EQ(try_read_file(at("f")), "kept" + std::string(10'000, 'x'));
  EXPECT_TRUE(fails_with(ErrorKind::failed, {"g/h: no"},
                         [&] { return UncachedWriter(at("g/h"), 1, fail_to_write); }));
}

TEST_F(Files, RemovingATreeSparesWhatItsLinksLeadTo) {
  folder.write("kept/f", "1");
  ASSERT_TRUE(make_folders(at("gone/deep/er")));
  ASSERT_EQ(symlink(at("kept").c_str(), at("gone/deep/link").c_str()), 0);
  remove_tree(at("gone"));
  EXPECT_EQ(list_folder(folder.path()), Names{"kept"});
  EXPECT_EQ(text("kept/f"), "1");
}

}  // namespace
}  // namespace snug

#include "base/uncached_file.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdio>
#include <filesystem>
#include <random>

#include "base/arena.h"
#include "support/support.h"

namespace snug {
namespace {

TEST(UncachedFile, ReadsAnyRangeOfAFileOrOfAPart) {
  std::mt19937 random(1);
  std::string content(20'001, '\0');
  for (char& byte : content) byte = static_cast<char>(random());
  const TempFolder folder;
  const std::string plain = folder.write("plain", content);
  const std::string padding(1536, 'x');  // No whole number of blocks.
  const FilePart part{folder.write("whole", padding + content + padding), padding.size(), content.size()};
  Arena arena(BlockSource::buffer_bytes(content.size()));
  const std::span<std::byte> memory = arena.take_bytes(arena.unused_bytes());

  for (const StampedPath& seen : {InputFile(plain).stamped_path(), InputFile("part", part).stamped_path()}) {
    const UncachedFile file(seen);
    for (int round = 0; round < 100; ++round) {
      const size_t first = round == 0 ? 0 : random() % content.size();
      const size_t bytes = round < 10 ? content.size() - first : random() % (content.size() - first);
      const std::byte* const got = file.read(first, bytes, memory.first(BlockSource::buffer_bytes(bytes)));
      ASSERT_TRUE(std::string_view(reinterpret_cast<const char*>(got), bytes) == content.substr(first, bytes))
          << seen.path << " at " << first;
    }
    EXPECT_TRUE(
        fails_with(ErrorKind::failed, {seen.path, "ends early"}, [&] { file.read(20'000, 2, memory); }));
  }
}

TEST(UncachedFile, RefusesAFileThatWasReplacedAfterItsHeaderWasRead) {
  const TempFolder folder;
  const std::string path = folder.write("weights", "old");
  const StampedPath seen = InputFile(path).stamped_path();
  ASSERT_EQ(std::rename(folder.write("other", "newer").c_str(), path.c_str()), 0);
  EXPECT_TRUE(
      fails_with(ErrorKind::failed, {path, "changed while in use"}, [&] { UncachedFile{seen}.check(); }));
}

class WeightsInUse : public testing::Test {
 protected:
  // As `cp -p` leaves a file. Returns once the time of change has moved, however coarse the clock.
  void put_time_back() const {
    do {
      std::filesystem::last_write_time(path, modified);
    } while (InputFile(path).stamp().changed == seen.stamp.changed);
  }
  testing::AssertionResult is_unreadable(const UncachedFile& file) {
    return fails_with(ErrorKind::failed, {path, "changed while in use"}, [&] { file.read(0, 3, memory); });
  }

  TempFolder folder;
  std::string path = folder.write("weights", "old");
  std::filesystem::file_time_type modified = std::filesystem::last_write_time(path);
  StampedPath seen = InputFile(path).stamped_path();
  Arena arena{BlockSource::buffer_bytes(3)};
  std::span<std::byte> memory = arena.take_bytes(arena.unused_bytes());
};

TEST_F(WeightsInUse, AWriteIsSeenThoughSizeAndTimeArePutBackAndTheModeChanges) {
  const UncachedFile file(seen);
  folder.write("weights", "new");
  put_time_back();
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  EXPECT_TRUE(is_unreadable(file));
  EXPECT_TRUE(is_unreadable(file));
}

TEST_F(WeightsInUse, SoIsOneThroughAMapping) {
  const UncachedFile file(seen);
  {
    const Descriptor writer(open(path.c_str(), O_RDWR));
    void* const bytes = mmap(nullptr, 3, PROT_WRITE, MAP_SHARED, writer.number(), 0);
    *static_cast<char*>(bytes) = 'x';
    munmap(bytes, 3);
  }
  put_time_back();
  EXPECT_TRUE(is_unreadable(file));
}

TEST_F(WeightsInUse, WithoutAWatchOnlyOtherAttributesAccountForANewTimeOfChange) {
  std::filesystem::create_hard_link(path, folder.path() + "/link");
  put_time_back();
  UncachedFile(seen).check();
  seen = InputFile(path).stamped_path();
  folder.write("weights", "new");
  put_time_back();
  EXPECT_TRUE(
      fails_with(ErrorKind::failed, {path, "changed while in use"}, [&] { UncachedFile{seen}.check(); }));
}

TEST_F(WeightsInUse, NamesModesAndWritesToOtherFilesChangeNothing) {
  const UncachedFile file(seen);
  const UncachedFile other(InputFile(folder.write("other", "old")).stamped_path());
  const auto content = [&] { return std::string(reinterpret_cast<const char*>(file.read(0, 3, memory)), 3); };
  folder.write("other", "new");
  EXPECT_EQ(content(), "old");
  std::filesystem::permissions(path, std::filesystem::perms::owner_read);
  EXPECT_EQ(content(), "old");
  std::filesystem::create_hard_link(path, path + ".link");
  EXPECT_EQ(content(), "old");
  std::filesystem::rename(path, path + ".moved");
  EXPECT_EQ(content(), "old");
  std::filesystem::remove(path + ".link");
  std::filesystem::remove(path + ".moved");
  EXPECT_EQ(content(), "old");
}

}  // namespace
}  // namespace snug

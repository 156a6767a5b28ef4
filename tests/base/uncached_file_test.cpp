#include "base/uncached_file.h"

#include <cstdio>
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

}  // namespace
}  // namespace snug

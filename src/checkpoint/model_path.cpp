#include "checkpoint/model_path.h"

#include <unistd.h>

#include <cerrno>
#include <memory>
#include <mutex>

#include "base/byte_stream.h"
#include "checkpoint/archive/tar_index.h"
#include "checkpoint/archive/tar_reader.h"

namespace snug {
namespace {

// Null if the file is no tar archive.
std::shared_ptr<const TarIndex> index_of(const std::string& path) {
  static std::mutex mutex;
  static std::shared_ptr<const TarIndex> last;
  static std::string last_path;
  static std::string last_version;

  const InputFile file(path);
  const std::lock_guard lock(mutex);
  if (last && last_path == path && last_version == file.version()) return last;
  if (!TarReader::is_header(FileStream(file).read(TarReader::kBlockBytes))) return nullptr;
  auto index = std::make_shared<TarIndex>(path);
  FileStream stream(file);
  TarReader reader(stream, path);
  while (std::optional<TarMember> member = reader.next()) index->add(std::move(*member));
  last_version = file.version();
  last_path = path;
  last = index;
  return index;
}

struct PathInArchive : PathThroughFile {
  std::shared_ptr<const TarIndex> index;
};

// Empty unless the path goes on past the name of a tar archive.
std::optional<PathInArchive> enter_archive(const std::string& path) {
  if (access(path.c_str(), F_OK) == 0 || errno != ENOTDIR) return std::nullopt;
  std::optional<PathThroughFile> parts = split_at_file(path);
  std::shared_ptr<const TarIndex> index = parts ? index_of(parts->file) : nullptr;
  if (!index) return std::nullopt;
  return PathInArchive{std::move(*parts), std::move(index)};
}

// Empty unless the path leads into an archive.
std::optional<FilePart> find_member(const std::string& path) {
  const auto inside = enter_archive(path);
  if (!inside) return std::nullopt;
  const TarMember& member = inside->index->file(inside->rest);
  return FilePart{inside->file, member.offset_bytes, member.size_bytes};
}

}  // namespace

std::optional<PathThroughFile> split_at_file(const std::string& path) {
  for (size_t end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    if (is_file(path.substr(0, end))) return {{path.substr(0, end), path.substr(end + 1)}};
  }
  if (is_file(path)) return {{path, ""}};
  return std::nullopt;
}

namespace model_path {

InputFile open(const std::string& path) { return InputFile(path, find_member(path)); }

bool is_file(const std::string& path) {
  if (snug::is_file(path)) return true;
  const auto inside = enter_archive(path);
  return inside && inside->index->is_file(inside->rest);
}

bool is_folder(const std::string& path) {
  if (snug::is_folder(path)) return true;
  const auto inside = enter_archive(path);
  return inside && inside->index->is_folder(inside->rest);
}

std::vector<std::string> list_folder(const std::string& folder) {
  const auto inside = enter_archive(join_path(folder, ""));
  return inside ? inside->index->list(inside->rest) : snug::list_folder(folder);
}

std::string read_text_file(const std::string& path, uint64_t most_bytes) {
  const std::optional<FilePart> member = find_member(path);
  return member ? InputFile(path, member).read_text(most_bytes) : snug::read_text_file(path, most_bytes);
}

}  // namespace model_path
}  // namespace snug

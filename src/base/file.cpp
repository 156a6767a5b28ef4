#include "base/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/utf8.h"

namespace snug {
namespace {

// A file that is taken to be absent or at its end would change the answer in silence.
void fail_if_disk_did(std::string_view path) {
  if (errno == EIO || errno == ESTALE || errno == ENOTCONN || errno == ETIMEDOUT) fail_to_read(path);
}

struct stat status_of(const InputFile& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) fail_to_read(file.path());
  return status;
}

Descriptor open_or_refuse(const std::string& path, int flags) {
  Descriptor descriptor(TEMP_FAILURE_RETRY(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags)));
  if (!descriptor) {
    fail_if_disk_did(path);
    refuse("{}: cannot be opened: {}. Check the path and its permissions.", path, describe_errno(errno));
  }
  return descriptor;
}

void refuse_if_lfs_pointer(std::string_view start, std::string_view path) {
  if (start.starts_with("version https://git-lfs")) {
    refuse(
        "{}: this is a Git LFS pointer, not the file itself. Run 'git lfs install && git lfs pull' in that "
        "folder, or give snug the model's Hub id.",
        path);
  }
}

bool has_type(const std::string& path, mode_t type) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) return (status.st_mode & S_IFMT) == type;
  fail_if_disk_did(path);
  return false;
}

[[noreturn]] void refuse_size(std::string_view source, uint64_t most_bytes) {
  refuse("{}: larger than the limit of {}. Check that it is the right input.", source,
         format_byte_size(most_bytes));
}

[[noreturn]] void fail_at_early_end(std::string_view path, uint64_t end_bytes) {
  fail("{}: the file ends early, at byte {}. It changed while in use; restore it and try again.", path,
       end_bytes);
}

std::string as_text(std::string bytes, const std::string& path) {
  refuse_if_lfs_pointer(bytes, path);
  return decode_text(std::move(bytes), path);
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

InputFile::InputFile(std::string path, std::optional<FilePart> part)
    : path_(std::move(path)), part_(std::move(part)) {
  // Opening a named pipe would otherwise wait for a writer.
  descriptor_ = open_or_refuse(part_ ? part_->whole_path : path_, O_NONBLOCK);
  const struct stat status = status_of(*this);
  if (!S_ISREG(status.st_mode)) refuse("{}: this is not a regular file. Check the path.", path_);
  size_bytes_ = part_ ? part_->size_bytes : static_cast<uint64_t>(status.st_size);
  // One small read can set the kernel reading megabytes ahead through the whole file, all charged to us.
  posix_fadvise(descriptor(), 0, 0, POSIX_FADV_RANDOM);
}

std::string InputFile::version() const {
  const FileStamp now = stamp();
  return fmt::format("{} {}.{} {}.{}", now.size_bytes, now.modified.first, now.modified.second,
                     now.changed.first, now.changed.second);
}

FileStamp InputFile::stamp() const {
  const struct stat status = status_of(*this);
  return {.size_bytes = static_cast<uint64_t>(status.st_size),
          .modified = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
          .changed = {status.st_ctim.tv_sec, status.st_ctim.tv_nsec},
          .links = status.st_nlink,
          .mode = status.st_mode,
          .user = status.st_uid,
          .group = status.st_gid};
}

void InputFile::read_widened(uint64_t offset_bytes, size_t bytes, void* destination, size_t lead_bytes,
                             size_t tail_bytes) const {
  if (offset_bytes > size_bytes_ || bytes > size_bytes_ - offset_bytes) fail_at_early_end(path_, size_bytes_);
  const uint64_t first_bytes = start_bytes() + offset_bytes - lead_bytes;
  const size_t needed_bytes = lead_bytes + bytes;
  bool may_be_direct = true;
  for (size_t done = 0; done < needed_bytes;) {
    const ssize_t got = pread(descriptor(), static_cast<char*>(destination) + done,
                              needed_bytes + tail_bytes - done, static_cast<off_t>(first_bytes + done));
    if (got < 0 && errno == EINTR) continue;
    // Some file systems accept the flag and refuse the reads, or the rest of one that they cut short.
    if (got < 0 && errno == EINVAL && std::exchange(may_be_direct, false) &&
        fcntl(descriptor(), F_SETFL, 0) == 0)
      continue;
    if (got < 0) fail_to_read(path_);
    if (got == 0) fail_at_early_end(path_, std::max(first_bytes + done, start_bytes()) - start_bytes());
    done += static_cast<size_t>(got);
  }
}

std::string InputFile::read(uint64_t offset_bytes, size_t bytes) const {
  std::string content(bytes, '\0');
  read(offset_bytes, content.data(), bytes);
  return content;
}

std::string InputFile::read_text(uint64_t most_bytes) const {
  if (size_bytes_ > most_bytes) refuse_size(path_, most_bytes);
  return as_text(read(0, size_bytes_), path_);
}

void InputFile::refuse_lfs_pointer() const {
  if (size_bytes_ < kKiB) refuse_if_lfs_pointer(read(0, size_bytes_), path_);
}

bool is_file(const std::string& path) { return has_type(path, S_IFREG); }

bool is_folder(const std::string& path) { return has_type(path, S_IFDIR); }

std::vector<std::string> list_folder(const std::string& folder) {
  DIR* const listing = opendir(folder.c_str());
  if (listing == nullptr) {
    fail_if_disk_did(folder);
    refuse("{}: cannot be listed: {}. Check the path and its permissions.", folder, describe_errno(errno));
  }
  std::vector<std::string> names;
  errno = 0;
  for (const dirent* entry = nullptr; (entry = readdir(listing)) != nullptr; errno = 0) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  const int cause = errno;
  closedir(listing);
  errno = cause;
  fail_if_disk_did(folder);
  std::sort(names.begin(), names.end());
  return names;
}

std::string join_path(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

std::string folder_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<size_t>(slash, 1)));
}

std::string name_of(std::string_view path) { return std::string(path.substr(path.rfind('/') + 1)); }

void fail_to_read(std::string_view path) {
  fail("{}: reading failed: {}. Check the disk, then try again.", path, describe_errno(errno));
}

Descriptor open_to_read(const std::string& path) {
  Descriptor descriptor = open_or_refuse(path, 0);
  struct stat status{};
  if (fstat(descriptor.number(), &status) == 0 && S_ISDIR(status.st_mode))
    refuse("{}: cannot be read: {}. Check that it is a file.", path, describe_errno(EISDIR));
  return descriptor;
}

std::string read_to_end(int descriptor, uint64_t most_bytes, std::string_view source) {
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
      static_cast<uint64_t>(status.st_size) > most_bytes)
    refuse_size(source, most_bytes);
  std::string content;
  std::array<char, 16 * kKiB> buffer{};
  while (true) {
    const ssize_t got = ::read(descriptor, buffer.data(), buffer.size());
    if (got == 0) return content;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) {
      fail_if_disk_did(source);
      refuse("{}: cannot be read: {}. Check that it is a file.", source, describe_errno(errno));
    }
    if (content.size() + static_cast<size_t>(got) > most_bytes) {
      refuse_size(source, most_bytes);
    }
    content.append(buffer.data(), static_cast<size_t>(got));
  }
}

std::string read_text_file(const std::string& path, uint64_t most_bytes) {
  return as_text(read_to_end(open_to_read(path).number(), most_bytes, path), path);
}

std::optional<std::string> try_read_file(const std::string& path) {
  const Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!descriptor) return std::nullopt;
  try {
    return read_to_end(descriptor.number(), 16 * kMiB, path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace snug

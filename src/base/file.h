#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace snug {

// Owns a file descriptor; negative means none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  [[nodiscard]] int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

// What the file system says of a file. See WriteWatch for what a difference means.
struct FileStamp {
  using Time = std::pair<int64_t, int64_t>;  // Seconds and nanoseconds.

  uint64_t size_bytes = 0;
  Time modified;  // Programs can put this one back.
  Time changed;   // Every write moves this one, but so does a change of name or of what follows.
  uint64_t links = 0;
  uint32_t mode = 0;
  uint32_t user = 0;
  uint32_t group = 0;
};

// A range of a file that is read as if it were a file of its own.
struct FilePart {
  std::string whole_path;
  uint64_t start_bytes = 0;
  uint64_t size_bytes = 0;
};

// A file as it was when its header was read.
struct StampedPath {
  std::string path;
  FileStamp stamp;
  std::optional<FilePart> part;
};

// A regular file, open for reading at any offset, from any thread. The kernel does not read ahead.
class InputFile {
 public:
  // With a part, `path` is only its name in messages.
  explicit InputFile(std::string path, std::optional<FilePart> part = std::nullopt);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] int descriptor() const { return descriptor_.number(); }
  // Where the content starts in what descriptor() reads: 0, unless this is a part.
  [[nodiscard]] uint64_t start_bytes() const { return part_ ? part_->start_bytes : 0; }
  // A text that changes whenever the file is written to or replaced.
  [[nodiscard]] std::string version() const;
  // As it is now. For a part, the whole file's.
  [[nodiscard]] FileStamp stamp() const;
  [[nodiscard]] StampedPath stamped_path() const { return {path_, stamp(), part_}; }
  // All of the range, or an error.
  void read(uint64_t offset_bytes, void* destination, size_t bytes) const {
    read_widened(offset_bytes, bytes, destination, 0, 0);
  }
  [[nodiscard]] std::string read(uint64_t offset_bytes, size_t bytes) const;
  // Also reads `lead_bytes` before the range and up to `tail_bytes` after it, as direct I/O must for whole
  // blocks. They may lie outside a part. Gives direct I/O up if a read is refused.
  void read_widened(uint64_t offset_bytes, size_t bytes, void* destination, size_t lead_bytes,
                    size_t tail_bytes) const;
  // All of it, as read_text_file() gives it.
  [[nodiscard]] std::string read_text(uint64_t most_bytes) const;
  // Git leaves a short text file in place of a large one when cloning without LFS.
  void refuse_lfs_pointer() const;

 private:
  std::string path_;
  std::optional<FilePart> part_;
  Descriptor descriptor_;
  uint64_t size_bytes_ = 0;
};

// Both follow symbolic links, and throw if the disk fails to say.
bool is_file(const std::string& path);
bool is_folder(const std::string& path);

// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::string& folder);

std::string join_path(std::string_view folder, std::string_view name);
std::string folder_of(std::string_view path);
std::string name_of(std::string_view path);

// From errno.
[[noreturn]] void fail_to_read(std::string_view path);

// A file or a pipe, to be read from front to back. Refuses a folder.
Descriptor open_to_read(const std::string& path);

// Reads until the end, so pipes work. Refuses more than `most_bytes`, naming `source`.
std::string read_to_end(int descriptor, uint64_t most_bytes, std::string_view source);

// A whole text file (or pipe) as UTF-8: see decode_text().
std::string read_text_file(const std::string& path, uint64_t most_bytes);

// For /proc and /sys, where a file may well be absent.
std::optional<std::string> try_read_file(const std::string& path);

}  // namespace snug

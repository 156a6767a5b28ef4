#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/byte_size.h"
#include "base/byte_stream.h"

namespace snug {

inline constexpr uint64_t kMostImageFileBytes = 512 * kMiB;

// An image as it is stored, on disk or in memory.
class ImageFile {
 public:
  // `name` begins every message about it.
  ImageFile(std::string name, std::string bytes) : name_(std::move(name)), bytes_(std::move(bytes)) {}
  // A regular file stays on disk. A pipe is read into memory, and refused beyond `most_held_bytes`.
  static ImageFile open(const std::string& path, uint64_t most_held_bytes);
  // Refuses any other kind of URL: nothing is fetched, and no file is read.
  static ImageFile from_data_url(std::string name, std::string_view url);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] uint64_t size_bytes() const { return file_ ? file_->size_bytes() : bytes_.size(); }
  [[nodiscard]] uint64_t held_bytes() const { return bytes_.size(); }
  // From that offset on. It borrows this.
  [[nodiscard]] std::unique_ptr<ByteStream> stream(uint64_t offset_bytes = 0) const;
  // Shorter only where the file ends.
  [[nodiscard]] std::string read(uint64_t offset_bytes, uint64_t bytes) const;

  [[noreturn]] void refuse_as_cut_short() const;
  [[noreturn]] void refuse_as_damaged(std::string_view cause) const;

 private:
  std::string name_;
  std::string bytes_;
  std::optional<InputFile> file_;
};

}  // namespace snug

#pragma once

#include <optional>
#include <string>

#include "base/disk.h"

namespace snug::server::batch {

// A file without a name, which is therefore gone however the process ends. It keeps few pages in memory.
class ScratchFile {
 public:
  explicit ScratchFile(const std::string& folder);

  [[nodiscard]] uint64_t size_bytes() const { return writer_->size_bytes() + unwritten_.size(); }
  void append(std::string_view bytes);
  // Nothing may be appended after the first.
  void read(uint64_t offset_bytes, void* destination, size_t bytes);

 private:
  Descriptor descriptor_;
  std::string path_;  // That it had.
  std::optional<UncachedWriter> writer_;
  std::string unwritten_;
  bool is_being_read_ = false;
  uint64_t cached_bytes_ = 0;
};

}  // namespace snug::server::batch

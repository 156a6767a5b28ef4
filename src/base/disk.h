#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/file.h"

// What it takes to keep files in a cache.
namespace snug {

// With its parents. Sets errno on failure.
bool make_folders(const std::string& path);

// Removes a file, or a folder with all in it, as far as it can. Links are removed, never followed.
void remove_tree(const std::string& path);

// Makes the file if need be, and holds its lock for as long as the descriptor is open. Empty if another
// process has it. Where there can be no lock, as in a folder that cannot be written, nobody else has it.
std::optional<Descriptor> try_lock(const std::string& path);

// Takes the start of a file out of the page cache, as far as it has reached the disk.
void drop_pages_before(int descriptor, uint64_t end_bytes);

// For a file that is read once from front to back: drops the pages before `position_bytes`, and has a few
// after it read ahead.
void move_cache_window(int descriptor, uint64_t position_bytes);

// Appends to a file. A memory limit counts unwritten pages, so it holds at most two windows of them: one
// fills while the one before it goes to the disk.
class UncachedWriter {
 public:
  // Throws the caller's own error, from errno.
  using FailToWrite = void (*)(const std::string& path);

  // Creates the file if need be, and keeps what it holds.
  UncachedWriter(std::string path, uint64_t window_bytes, FailToWrite fail_to_write);

  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  void append(std::string_view bytes);
  void clear();
  // Returns once all of it is on the disk.
  void finish();

 private:
  void write_back();

  std::string path_;
  uint64_t window_bytes_;
  FailToWrite fail_to_write_;
  Descriptor descriptor_;
  uint64_t size_bytes_ = 0;
  uint64_t sent_bytes_ = 0;  // The disk has been asked to write this much.
};

}  // namespace snug

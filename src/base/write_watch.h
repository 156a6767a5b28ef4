#pragma once

#include <cstdint>
#include <mutex>

#include "base/file.h"

namespace snug {

// Tells whether an open file has been written to, even if its size and time of modification were put back, as
// `cp -p` does. Moving, linking, deleting or giving away the file is no write, though it moves the same time
// of change. On a local disk inotify tells the two apart. Where it cannot see every write, as on a network
// disk, a new time of change counts as a write unless a new name, link count, mode or owner accounts for it.
class WriteWatch {
 public:
  // Counts writes since `seen`. `file` must outlive the object.
  WriteWatch(const InputFile& file, const FileStamp& seen);

  // Once true, always true. Asked after a read, it covers that read. For any thread; allocates only to throw.
  [[nodiscard]] bool was_written();

 private:
  struct Events {
    uint64_t writes = 0;
    uint64_t closes = 0;  // Of descriptors that could write.
  };
  class Notifier;

  const InputFile& file_;
  int watch_;  // Negative if inotify refused.
  bool sees_all_writes_ = false;
  std::mutex mutex_;  // For the rest.
  FileStamp stamp_;
  Events events_;
  size_t name_hash_;
  bool was_written_ = false;
};

}  // namespace snug

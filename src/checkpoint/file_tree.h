#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/model_path.h"
#include "checkpoint/reading_room.h"

namespace snug {

// What it takes to choose a model's files. This class asks the file system; a gzip archive answers for
// itself, so that the same choice is made of files that have not been unpacked.
class FileTree {
 public:
  virtual ~FileTree() = default;

  virtual bool has_file(const std::string& path) { return model_path::is_file(path); }
  virtual bool has_folder(const std::string& path) { return model_path::is_folder(path); }
  virtual std::vector<std::string> list(const std::string& folder) { return model_path::list_folder(folder); }
  virtual std::string read_text(const std::string& path, uint64_t most_bytes) {
    return read_json_text(path, most_bytes);
  }
};

}  // namespace snug

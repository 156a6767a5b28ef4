#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace snug {

// A path cut after the first of its steps that is a regular file: {"a/model.tar", "b/config.json"}.
struct PathThroughFile {
  std::string file;
  std::string rest;  // May be empty.
};
std::optional<PathThroughFile> split_at_file(const std::string& path);

// As in base/file.h, for a model's files. Their paths may lead through a tar archive as if it were a folder:
// "model.tar/config.json". "model.tar" is then a file, and "model.tar/" a folder. A damaged archive is
// refused. The last archive's index is kept until its file changes. Any thread may call these.
namespace model_path {

InputFile open(const std::string& path);
bool is_file(const std::string& path);
bool is_folder(const std::string& path);
std::vector<std::string> list_folder(const std::string& folder);
std::string read_text_file(const std::string& path, uint64_t most_bytes);

}  // namespace model_path
}  // namespace snug

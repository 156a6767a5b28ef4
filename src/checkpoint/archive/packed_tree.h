#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/reporter.h"
#include "checkpoint/archive/tar_index.h"
#include "checkpoint/file_tree.h"

namespace snug::archive {

// The files in a gzipped tar archive, under paths that start with the archive's own.
//
// Which of them a model needs is known only once all their names are. So the pass that lists them also saves
// those that look needed, and a second pass is made only if that guess falls short. Members are saved under
// numbers: no name or link in the archive ever decides where something is written.
class PackedTree final : public FileTree {
 public:
  using FreeBytes = std::function<uint64_t()>;

  // Reads and checks the whole archive. `work_folder` is empty and the caller's to remove; `free_bytes` says
  // how much room is left in it. `archive` and `reporter` must outlive the tree.
  PackedTree(const InputFile& archive, std::string work_folder, FreeBytes free_bytes, Reporter& reporter);

  bool has_file(const std::string& path) override { return index_.is_file(inside(path)); }
  bool has_folder(const std::string& path) override { return index_.is_folder(inside(path)); }
  std::vector<std::string> list(const std::string& folder) override { return index_.list(inside(folder)); }
  std::string read_text(const std::string& path, uint64_t most_bytes) override;

  // Puts these files of `folder` into `destination`, on the work folder's disk. The
  // names must not lead out of a folder. It is the last thing to do with the tree.
  void extract(const std::string& folder, const std::vector<std::string>& names,
               const std::string& destination);

 private:
  using Members = std::map<uint64_t, uint64_t>;  // Size by offset.

  [[nodiscard]] std::string_view inside(std::string_view path) const;
  [[nodiscard]] std::string saved_path(uint64_t offset_bytes) const;
  void read_archive(const std::function<bool(const TarMember&)>& should_save);
  void save_missing(const Members& wanted);

  const InputFile& archive_;
  std::string work_folder_;
  FreeBytes free_bytes_;
  Reporter& reporter_;
  TarIndex index_;
  Members saved_;
};

// Throws, from errno.
[[noreturn]] void fail_to_write(const std::string& path);

}  // namespace snug::archive

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/reporter.h"
#include "checkpoint/hub/client.h"

namespace snug::hub {

// One repository's part of the cache that huggingface_hub keeps. Each change is a single atomic step, so
// readers need no lock and a killed writer leaves nothing half made.
class Cache {
 public:
  Cache(const std::string& cache_folder, const std::string& repository);

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string snapshot_folder(const std::string& commit) const;
  [[nodiscard]] std::string snapshot_path(const std::string& commit, const std::string& name) const;
  // The files in a snapshot and its folders, sorted.
  [[nodiscard]] std::vector<std::string> snapshot_names(const std::string& commit) const;

  // The commit that a revision last stood for, if its snapshot holds any file.
  [[nodiscard]] std::optional<std::string> find_commit(const std::string& revision) const;
  // These two do nothing in a cache that cannot be written.
  void remember_commit(const std::string& revision, const std::string& commit) const;
  void remember_absence(const std::string& commit, const std::string& name) const;
  [[nodiscard]] bool is_known_absent(const std::string& commit, const std::string& name) const;

  [[nodiscard]] std::string blob_path(const RemoteFile& file) const;
  [[nodiscard]] bool has_blob(const RemoteFile& file) const;
  // The longest unfinished download of the file, ours or huggingface_hub's; else where to start one.
  [[nodiscard]] std::string partial_path(const RemoteFile& file) const;
  [[nodiscard]] uint64_t missing_bytes(const RemoteFile& file) const;
  void check_room_for(uint64_t bytes, Reporter& reporter) const;

  // Waits until no other process writes the blob, and keeps them out while the descriptor is open.
  [[nodiscard]] Descriptor lock_blob(const RemoteFile& file, Reporter& reporter) const;
  // The same without waiting: see try_lock().
  [[nodiscard]] std::optional<Descriptor> try_lock_blob(const std::string& etag) const;
  // Makes the blob appear in the snapshot. Hold its lock.
  void link_blob(const RemoteFile& file) const;

 private:
  std::string folder_;
  std::string lock_folder_;
};

// The model whose folder in the cache has this name, if any.
std::optional<std::string> repository_in(const std::string& folder_name);

// Fails with errno's words and advice on moving the cache.
[[noreturn]] void fail_to_write(const std::string& path);

}  // namespace snug::hub

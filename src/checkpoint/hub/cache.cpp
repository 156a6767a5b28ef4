#include "checkpoint/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/byte_size.h"
#include "base/disk.h"
#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/cache_room.h"

namespace snug::hub {
namespace {

constexpr size_t kCommitDigits = 40;

std::string folder_name_for(const std::string& repository) {
  std::string name = "models";
  for (const std::string_view part : split(repository, '/')) name.append("--").append(part);
  return name;
}

std::optional<uint64_t> size_of(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

std::vector<std::string> names_in(const std::string& folder) {
  return is_folder(folder) ? list_folder(folder) : std::vector<std::string>();
}

void add_files(const std::string& top, const std::string& folder, int depth,
               std::vector<std::string>& files) {
  for (const std::string& name : names_in(join_path(top, folder))) {
    std::string path = join_path(folder, name);
    if (is_file(join_path(top, path))) {
      files.push_back(std::move(path));
    } else if (depth > 0) {
      add_files(top, path, depth - 1, files);
    }
  }
}

Descriptor create_file(const std::string& path) {
  if (!make_folders(folder_of(path))) return Descriptor();
  return Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
}

bool is_still_at(const Descriptor& descriptor, const std::string& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor.number(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

std::optional<std::string> repository_in(const std::string& folder_name) {
  constexpr std::string_view kStart = "models--";
  if (!folder_name.starts_with(kStart)) return std::nullopt;
  std::string repository = folder_name.substr(kStart.size());
  if (const size_t at = repository.find("--"); at != std::string::npos) repository.replace(at, 2, "/");
  return repository;
}

void fail_to_write(const std::string& path) {
  const bool is_full = errno == ENOSPC || errno == EDQUOT;
  const std::string cause = describe_errno(errno);
  fail("{}: cannot be written: {}. {}, or set HF_HOME to a folder on another disk.", path, cause,
       is_full ? "Free some space and the download will resume" : "Check the folder's permissions");
}

Cache::Cache(const std::string& cache_folder, const std::string& repository)
    : folder_(join_path(cache_folder, folder_name_for(repository))),
      lock_folder_(join_path(cache_folder, ".locks/" + folder_name_for(repository))) {}

std::string Cache::snapshot_folder(const std::string& commit) const {
  return folder_ + "/snapshots/" + commit;
}

std::string Cache::snapshot_path(const std::string& commit, const std::string& name) const {
  return join_path(snapshot_folder(commit), name);
}

std::vector<std::string> Cache::snapshot_names(const std::string& commit) const {
  constexpr int kMostDepth = 3;
  std::vector<std::string> names;
  add_files(snapshot_folder(commit), "", kMostDepth, names);
  std::ranges::sort(names);
  return names;
}

std::optional<std::string> Cache::find_commit(const std::string& revision) const {
  std::string commit = revision;
  if (!is_hex(revision, kCommitDigits))
    commit = trim(try_read_file(folder_ + "/refs/" + revision).value_or(""));
  if (!is_safe_word(commit) || snapshot_names(commit).empty()) return std::nullopt;
  return commit;
}

void Cache::remember_commit(const std::string& revision, const std::string& commit) const {
  const std::string path = folder_ + "/refs/" + revision;
  if (revision == commit || try_read_file(path) == commit) return;
  // Not in refs/, where huggingface_hub would take a leftover for a branch.
  const std::string draft_path = fmt::format("{}/ref.{}", lock_folder_, getpid());
  const Descriptor draft = create_file(draft_path);
  if (!draft) return;
  const bool is_written = write(draft.number(), commit.data(), commit.size()) == std::ssize(commit);
  if (!is_written || !make_folders(folder_of(path)) || std::rename(draft_path.c_str(), path.c_str()) != 0) {
    unlink(draft_path.c_str());
  }
}

void Cache::remember_absence(const std::string& commit, const std::string& name) const {
  create_file(fmt::format("{}/.no_exist/{}/{}", folder_, commit, name));
}

bool Cache::is_known_absent(const std::string& commit, const std::string& name) const {
  return is_file(fmt::format("{}/.no_exist/{}/{}", folder_, commit, name));
}

std::string Cache::blob_path(const RemoteFile& file) const { return folder_ + "/blobs/" + file.etag; }

bool Cache::has_blob(const RemoteFile& file) const { return size_of(blob_path(file)) == file.size_bytes; }

// huggingface_hub's older versions write ETAG.incomplete, and its newer ones ETAG.RANDOM.incomplete.
std::string Cache::partial_path(const RemoteFile& file) const {
  const std::string blobs = folder_ + "/blobs";
  std::string longest = blob_path(file) + ".incomplete";
  for (const std::string& name : names_in(blobs)) {
    if (!name.starts_with(file.etag + ".") || !name.ends_with(".incomplete")) continue;
    if (const std::string path = join_path(blobs, name); size_of(path) > size_of(longest)) longest = path;
  }
  return longest;
}

uint64_t Cache::missing_bytes(const RemoteFile& file) const {
  if (has_blob(file)) return 0;
  const uint64_t kept_bytes = size_of(partial_path(file)).value_or(0);
  return kept_bytes <= file.size_bytes ? file.size_bytes - kept_bytes : file.size_bytes;
}

void Cache::check_room_for(uint64_t bytes, Reporter& reporter) const {
  if (bytes == 0) return;
  const auto [free_bytes, is_in_ram] = find_cache_room(folder_);
  if (is_in_ram) {
    reporter.warn(
        fmt::format("{} is held in RAM (tmpfs), where the download takes {} outside the budget. To "
                    "avoid that, set HF_HOME to a folder on a disk.",
                    folder_, format_byte_size(bytes)));
  }
  if (bytes > free_bytes) {
    fail(
        "{}: the download needs {} of disk space, but only {} is free. Free some space ('snug list' shows "
        "what the cache holds), or set HF_HOME to a folder on another disk.",
        folder_, format_byte_size(bytes), format_byte_size(free_bytes));
  }
}

Descriptor Cache::lock_blob(const RemoteFile& file, Reporter& reporter) const {
  if (!make_folders(folder_ + "/blobs")) fail_to_write(folder_);
  const std::string path = fmt::format("{}/{}.lock", lock_folder_, file.etag);
  while (true) {
    Descriptor lock = create_file(path);
    if (!lock) fail_to_write(path);
    if (flock(lock.number(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) return lock;  // This file system has no locks.
      reporter.note(
          fmt::format("{}: waiting for another process that is downloading it.", printable(file.name)));
      if (flock(lock.number(), LOCK_EX) != 0) continue;
    }
    if (is_still_at(lock, path)) return lock;  // Python's filelock may delete the file as it lets go.
  }
}

std::optional<Descriptor> Cache::try_lock_blob(const std::string& etag) const {
  return try_lock(fmt::format("{}/{}.lock", lock_folder_, etag));
}

void Cache::link_blob(const RemoteFile& file) const {
  const std::string path = snapshot_path(file.commit, file.name);
  if (!make_folders(folder_of(path))) fail_to_write(path);
  std::string target = "../../blobs/" + file.etag;
  for (const char letter : file.name) {
    if (letter == '/') target.insert(0, "../");
  }
  unlink(path.c_str());  // A link whose blob was deleted.
  if (symlink(target.c_str(), path.c_str()) == 0 || errno == EEXIST) return;
  const bool has_no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
  if (!has_no_links || std::rename(blob_path(file).c_str(), path.c_str()) != 0) fail_to_write(path);
}

}  // namespace snug::hub

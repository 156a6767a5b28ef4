#include "checkpoint/archive/packed_tree.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <set>

#include "base/disk.h"
#include "base/error.h"
#include "base/gzip_stream.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "checkpoint/file_format.h"

namespace snug::archive {
namespace {

constexpr uint64_t kWindowBytes = kMiB;
constexpr uint64_t kSpareBytes = kMiB;  // For the file system's own records.

// Guesses from names alone, in the archive's order, which members a model will need.
class Guesser {
 public:
  bool looks_needed(const TarMember& member) {
    constexpr uint64_t kMostSettingsBytes = 64 * kMiB;
    const std::string folder = folder_of(member.name);
    const std::string parent = name_of(folder);
    const std::string name = name_of(member.name);
    if (parent == "blobs" || parent == "refs") return true;  // A Hub cache's, whose names say nothing.
    for (const char* ending : {".json", ".txt", ".model", ".jinja"}) {
      if (name.ends_with(ending)) return member.size_bytes <= kMostSettingsBytes;
    }
    // A Trainer's earlier copies lie in checkpoint-STEP, below the final model.
    if (!is_weights_name(name) || name.starts_with("consolidated") ||
        ("/" + folder).find("/checkpoint-") != std::string::npos) {
      return false;
    }
    if (!name.ends_with(".safetensors")) return !folders_with_safetensors_.contains(folder);
    folders_with_safetensors_.insert(folder);
    return true;
  }

 private:
  std::set<std::string> folders_with_safetensors_;
};

}  // namespace

void fail_to_write(const std::string& path) {
  const bool is_full = errno == ENOSPC || errno == EDQUOT;
  const std::string cause = describe_errno(errno);
  fail("{}: cannot be written: {}. {}, or set SNUG_CACHE to another folder.", path, cause,
       is_full ? "Free some space" : "Check the folder's permissions");
}

PackedTree::PackedTree(const InputFile& archive, std::string work_folder, FreeBytes free_bytes,
                       Reporter& reporter)
    : archive_(archive),
      work_folder_(std::move(work_folder)),
      free_bytes_(std::move(free_bytes)),
      reporter_(reporter),
      index_(archive.path()) {
  Guesser guesser;
  // A guess must not fill the disk. Where room is short, nothing large is written until the need is known.
  constexpr uint64_t kUntouchedBytes = 256 * kMiB;
  bool has_room = free_bytes_() >= archive.size_bytes() + kUntouchedBytes;
  read_archive([&](const TarMember& found) {
    const TarMember* const member = index_.add(found);
    if (member == nullptr || found.kind != TarMember::Kind::file || !guesser.looks_needed(*member))
      return false;
    const uint64_t room_bytes = free_bytes_();
    has_room = has_room && room_bytes >= member->size_bytes + kUntouchedBytes;
    return has_room || (member->size_bytes <= kMiB && room_bytes >= member->size_bytes + kSpareBytes);
  });
}

void PackedTree::read_archive(const std::function<bool(const TarMember&)>& should_save) {
  const std::string task = "unpacking " + printable(name_of(archive_.path()));
  lseek(archive_.descriptor(), 0, SEEK_SET);
  GzipStream stream(archive_.descriptor(), archive_.path(), 256 * kKiB, [&](uint64_t packed_bytes) {
    move_cache_window(archive_.descriptor(), packed_bytes);
    reporter_.progress(task, std::min(packed_bytes, archive_.size_bytes() - 1), archive_.size_bytes());
  });
  TarReader reader(stream, archive_.path());
  while (const std::optional<TarMember> member = reader.next()) {
    if (!should_save(*member)) continue;
    UncachedWriter writer(saved_path(member->offset_bytes), kWindowBytes, fail_to_write);
    for (uint64_t left_bytes = member->size_bytes; left_bytes > 0;) {
      const std::string_view piece = stream.next(left_bytes);
      if (piece.empty()) break;  // The reader refuses this next.
      writer.append(piece);
      left_bytes -= piece.size();
    }
    writer.finish();
    saved_[member->offset_bytes] = member->size_bytes;
  }
  stream.skip(UINT64_MAX);  // To the last checksum.
  reporter_.progress(task, archive_.size_bytes(), archive_.size_bytes());
}

void PackedTree::save_missing(const Members& wanted) {
  uint64_t missing_bytes = 0;
  uint64_t held_bytes = 0;
  Members missing;
  for (const auto& [offset_bytes, size_bytes] : wanted) {
    const bool is_saved = saved_.contains(offset_bytes);
    (is_saved ? held_bytes : missing_bytes) += size_bytes;
    if (!is_saved) missing[offset_bytes] = size_bytes;
  }
  if (missing.empty()) return;
  if (const uint64_t room_bytes = free_bytes_(); missing_bytes + kSpareBytes > room_bytes) {
    fail(
        "{}: unpacking it needs {} of disk space, but only {} is free in {}. Free some space, or set "
        "SNUG_CACHE to a folder on another disk.",
        archive_.path(), format_byte_size(held_bytes + missing_bytes + kSpareBytes),
        format_byte_size(held_bytes + room_bytes), folder_of(folder_of(work_folder_)));
  }
  read_archive([&](const TarMember& member) { return missing.contains(member.offset_bytes); });
}

std::string PackedTree::read_text(const std::string& path, uint64_t most_bytes) {
  const TarMember& member = index_.file(inside(path));
  if (member.size_bytes > most_bytes) {
    refuse("{}: larger than the limit of {}. Check that it is the right file.", path,
           format_byte_size(most_bytes));
  }
  ask_room_for_json(member.size_bytes, path);
  save_missing({{member.offset_bytes, member.size_bytes}});
  return decode_text(InputFile(saved_path(member.offset_bytes)).read(0, member.size_bytes), path);
}

void PackedTree::extract(const std::string& folder, const std::vector<std::string>& names,
                         const std::string& destination) {
  Members wanted;
  std::map<uint64_t, std::vector<std::string>> paths_by_offset;  // Links may give a member several names.
  for (const std::string& name : names) {
    const TarMember& member = index_.file(inside(join_path(folder, name)));
    wanted[member.offset_bytes] = member.size_bytes;
    paths_by_offset[member.offset_bytes].push_back(join_path(destination, name));
  }
  for (const auto& [offset_bytes, size_bytes] : saved_) {
    if (!wanted.contains(offset_bytes)) unlink(saved_path(offset_bytes).c_str());
  }
  save_missing(wanted);

  for (const auto& [offset_bytes, paths] : paths_by_offset) {
    for (const std::string& path : paths) {
      const bool is_first = &path == paths.data();
      if (!make_folders(folder_of(path)) ||
          (is_first ? std::rename(saved_path(offset_bytes).c_str(), path.c_str())
                    : link(paths[0].c_str(), path.c_str())) != 0) {
        if (errno != EEXIST) fail_to_write(path);  // Two spellings of one name are harmless.
      }
    }
  }
}

std::string_view PackedTree::inside(std::string_view path) const {
  SNUG_CHECK(path.starts_with(archive_.path()));
  path.remove_prefix(archive_.path().size());
  return path.substr(path.starts_with('/') ? 1 : 0);
}

std::string PackedTree::saved_path(uint64_t offset_bytes) const {
  return join_path(work_folder_, std::to_string(offset_bytes));
}

}  // namespace snug::archive

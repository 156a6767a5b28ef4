#include "checkpoint/pytorch/zip.h"

#include <zlib.h>

#include <algorithm>

#include "base/byte_stream.h"
#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/pytorch/pickle.h"
#include "checkpoint/reading_room.h"

namespace snug::pytorch {
namespace {

// The signature and the fixed size of each kind of record.
constexpr std::string_view kLocal = "PK\3\4", kCentral = "PK\1\2", kEnd = "PK\5\6", kEnd64 = "PK\6\6",
                           kLocator64 = "PK\6\7";
constexpr size_t kLocalBytes = 30, kCentralBytes = 46, kEndBytes = 22, kEnd64Bytes = 56, kLocator64Bytes = 20;
constexpr size_t kMostCommentBytes = 0xffff;
constexpr uint64_t kSeeZip64 = 0xffff'ffff;

uint64_t field(std::string_view record, size_t offset_bytes, size_t bytes) {
  return from_little_endian(record.substr(offset_bytes, bytes));
}

// The 64-bit numbers among an entry's extra fields.
std::string_view zip64_numbers(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view content = extra.substr(4, field(extra, 2, 2));
    if (field(extra, 0, 2) == 1) return content;
    extra.remove_prefix(4 + content.size());
  }
  return {};
}

}  // namespace

Zip::Zip(const InputFile& file) : file_(file) {
  const Range range = find_directory();
  ask_reading_room(4 * range.size_bytes, file.path());
  FileStream directory(file, range.offset_bytes, range.size_bytes);
  const auto read = [&](size_t bytes) {
    std::string content = directory.read(bytes);
    if (content.size() < bytes) refuse_damaged(file.path(), "its zip directory ends early");
    return content;
  };
  while (directory.position_bytes() < range.size_bytes) {
    const std::string record = read(kCentralBytes);
    if (!record.starts_with(kCentral)) refuse_damaged(file.path(), "its zip directory is malformed");
    const std::string name = read(field(record, 28, 2));
    const std::string extra = read(field(record, 30, 2));
    read(field(record, 32, 2));  // A comment.

    std::string_view wide = zip64_numbers(extra);
    const auto widen = [&](uint64_t number) {
      if (number != kSeeZip64 || wide.size() < 8) return number;
      return field(std::exchange(wide, wide.substr(8)), 0, 8);
    };
    const uint64_t size_bytes = widen(field(record, 24, 4));
    const uint64_t packed_bytes = widen(field(record, 20, 4));
    const uint64_t header_offset_bytes = widen(field(record, 42, 4));
    const bool is_encrypted = (field(record, 8, 2) & 1) != 0;
    const bool is_stored = field(record, 10, 2) == 0 && !is_encrypted;
    if (is_stored && packed_bytes != size_bytes) {
      refuse_damaged(file.path(), fmt::format("the entry '{}' has two sizes", printable(name)));
    }
    entries_[name] = {header_offset_bytes, size_bytes, static_cast<uint32_t>(field(record, 16, 4)),
                      is_stored};
    if (entries_.size() > kMostEntries) {
      refuse("{}: it has more than {} entries. Save the model in shards or as safetensors.", file.path(),
             kMostEntries);
    }
  }
}

std::string Zip::read_record(uint64_t offset_bytes, size_t bytes, std::string_view signature) const {
  const bool fits = offset_bytes <= file_.size_bytes() && bytes <= file_.size_bytes() - offset_bytes;
  std::string record = fits ? file_.read(offset_bytes, bytes) : "";
  if (!record.starts_with(signature)) {
    refuse_damaged(file_.path(), fmt::format("there is no zip header at byte {}", offset_bytes));
  }
  return record;
}

Zip::Range Zip::find_directory() const {
  const uint64_t tail_bytes = std::min(file_.size_bytes(), kLocator64Bytes + kEndBytes + kMostCommentBytes);
  const std::string tail = file_.read(file_.size_bytes() - tail_bytes, tail_bytes);
  const size_t end = tail.size() < kEndBytes ? std::string::npos : tail.rfind(kEnd, tail.size() - kEndBytes);
  if (end == std::string::npos) refuse_truncated(file_.path());
  Range range{field(tail, end + 16, 4), field(tail, end + 12, 4)};
  if (end >= kLocator64Bytes && tail.compare(end - kLocator64Bytes, kLocator64.size(), kLocator64) == 0) {
    const std::string record = read_record(field(tail, end - kLocator64Bytes + 8, 8), kEnd64Bytes, kEnd64);
    range = {field(record, 48, 8), field(record, 40, 8)};
  }
  if (range.offset_bytes > file_.size_bytes() ||
      range.size_bytes > std::min(kMostDirectoryBytes, file_.size_bytes() - range.offset_bytes)) {
    refuse_damaged(file_.path(), "its zip directory lies outside it, or is too large");
  }
  return range;
}

std::string Zip::find_near_top(std::string_view name) const {
  for (const auto& [path, entry] : entries_) {
    if (std::string_view(path).substr(path.find('/') + 1) == name) return path;
  }
  return "";
}

Zip::Range Zip::locate(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    refuse_damaged(file_.path(), fmt::format("the entry '{}' is missing", printable(name)));
  }
  const Entry& entry = found->second;
  if (!entry.is_stored) {
    refuse(
        "{}: the entry '{}' is compressed or encrypted, which torch.save never does, and cannot be read in "
        "place. Get the original file, or unzip this one and zip it again with 'zip -0 -r'.",
        file_.path(), printable(name));
  }
  // Only the local header knows the padding that aligns the content.
  const std::string header = read_record(entry.header_offset_bytes, kLocalBytes + name.size(), kLocal);
  const uint64_t offset_bytes =
      entry.header_offset_bytes + kLocalBytes + field(header, 26, 2) + field(header, 28, 2);
  if (field(header, 26, 2) != name.size() || !header.ends_with(name) || offset_bytes > file_.size_bytes() ||
      entry.size_bytes > file_.size_bytes() - offset_bytes) {
    refuse_damaged(file_.path(), fmt::format("the entry '{}' is not where it should be", printable(name)));
  }
  return {offset_bytes, entry.size_bytes};
}

void Zip::verify(std::string_view name) const {
  const Range range = locate(name);
  const uint32_t expected = entries_.find(name)->second.checksum;
  if (expected == 0) return;  // torch.save can be told to leave checksums out.
  FileStream stream(file_, range.offset_bytes, range.size_bytes);
  uLong checksum = 0;
  for (std::string_view piece = stream.next(); !piece.empty(); piece = stream.next()) {
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
  }
  if (checksum != expected) {
    refuse_damaged(file_.path(), fmt::format("the checksum of '{}' is wrong", printable(name)));
  }
}

}  // namespace snug::pytorch

#include "checkpoint/safetensors.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "base/string_util.h"
#include "checkpoint/dtype.h"
#include "checkpoint/reading_room.h"

namespace snug {
namespace {

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMostHeaderBytes = 32 * kMiB;
constexpr size_t kMostValuesInEntry = 64;

[[noreturn]] void refuse_damaged(const SafetensorsFile& input, std::string_view cause) {
  refuse("{}: the safetensors header is damaged: {}. Download the file again.", input.name, cause);
}

[[noreturn]] void refuse_truncated(const SafetensorsFile& input, uint64_t needed_bytes) {
  refuse(
      "{}: the file is truncated: it has {} bytes and needs {}. It may be an unfinished download; download "
      "it again.",
      input.name, input.size_bytes, needed_bytes);
}

std::optional<std::vector<uint64_t>> as_sizes(const Json& list) {
  if (!list.is_array()) return std::nullopt;
  std::vector<uint64_t> sizes;
  for (const Json& item : list.array()) {
    if (!item.is_integer() || item.integer() < 0) return std::nullopt;
    sizes.push_back(static_cast<uint64_t>(item.integer()));
  }
  return sizes;
}

// Its offset counts from the start of the data.
StoredTensor read_entry(const SafetensorsFile& input, const std::string& name, const Json& entry) {
  const Dtype* const dtype = entry["dtype"].is_string() ? find_dtype(entry["dtype"].string()) : nullptr;
  const auto shape = as_sizes(entry["shape"]);
  const auto range = as_sizes(entry["data_offsets"]);
  if (dtype == nullptr || !shape || !range || range->size() != 2 || range->front() > range->back()) {
    refuse_damaged(input, fmt::format("'{}' lacks a valid dtype, shape or data_offsets", printable(name)));
  }
  std::optional<uint64_t> bits = dtype->bits;
  for (const uint64_t size : *shape) bits = bits ? checked_multiply(*bits, size) : std::nullopt;
  const uint64_t size_bytes = range->back() - range->front();
  if (!bits || ceil_div(*bits, 8) != size_bytes) {
    refuse_damaged(input, fmt::format("'{}' has {} bytes, which does not match {} {}", printable(name),
                                      size_bytes, dtype->name, format_shape(*shape)));
  }
  return {std::string(dtype->name), dtype->encoding, *shape, 0, range->front(), size_bytes};
}

}  // namespace

std::string read_safetensors_header(const SafetensorsFile& input, ByteStream& start) {
  uint64_t header_bytes = 0;
  start.read(kLengthBytes).copy(reinterpret_cast<char*>(&header_bytes), kLengthBytes);
  if (header_bytes > kMostHeaderBytes) {
    refuse_damaged(input,
                   fmt::format("its size is beyond the limit of {}", format_byte_size(kMostHeaderBytes)));
  }
  if (kLengthBytes + header_bytes > input.size_bytes) refuse_truncated(input, kLengthBytes + header_bytes);
  ask_room_for_json(header_bytes, input.name);
  return start.read(header_bytes);
}

void read_safetensors(const InputFile& input, uint32_t file, Checkpoint& checkpoint) {
  const SafetensorsFile whole{input.path(), input.size_bytes()};
  FileStream start(input, 0, input.size_bytes(), 16 * kKiB);
  add_safetensors(whole, read_safetensors_header(whole, start), file, checkpoint);
}

void add_safetensors(const SafetensorsFile& input, const std::string& header, uint32_t file,
                     Checkpoint& checkpoint) {
  const uint64_t data_start = kLengthBytes + header.size();
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  size_t values_in_entry = 0;
  Json::parse(header, input.name, [&](const std::vector<std::string>& path, Json& value) {
    if (path[0] == "__metadata__") return true;
    if (path.size() > 1) {
      if (++values_in_entry > kMostValuesInEntry) refuse_damaged(input, "an entry is far too long");
      return false;
    }
    values_in_entry = 0;
    StoredTensor tensor = read_entry(input, path[0], value);
    tensor.file = file;
    tensor.offset_bytes += data_start;
    ranges.emplace_back(tensor.offset_bytes, tensor.offset_bytes + tensor.size_bytes);
    checkpoint.add(path[0], std::move(tensor));
    return true;
  });

  std::sort(ranges.begin(), ranges.end());
  uint64_t end = data_start;
  for (const auto& [first, last] : ranges) {
    if (first != end)
      refuse_damaged(input, fmt::format("its tensors overlap or leave a gap at byte {}", end));
    end = last;
  }
  if (end > input.size_bytes) refuse_truncated(input, end);
  if (end < input.size_bytes) {
    refuse_damaged(input, fmt::format("it accounts for {} of the file's {} bytes", end, input.size_bytes));
  }
}

}  // namespace snug

#include "checkpoint/reading_room.h"

#include <algorithm>
#include <mutex>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/footprint.h"
#include "checkpoint/model_path.h"
#include "hardware/machine.h"

namespace snug {
namespace {

// The part of kProgramBytes that readers may use.
constexpr uint64_t kFreeReadingBytes = 2 * kMiB;

struct Granted {
  std::mutex mutex;
  uint64_t most_bytes = 0;
};

Granted& granted() {
  static Granted one;
  return one;
}

}  // namespace

void ask_reading_room(uint64_t bytes, std::string_view source) {
  if (bytes <= kFreeReadingBytes) return;
  const uint64_t needed_bytes = round_up(bytes - kFreeReadingBytes, kMiB);
  const std::lock_guard lock(granted().mutex);
  if (needed_bytes <= granted().most_bytes) return;
  const FreeMemory free = find_free_memory();
  if (kProgramBytes + needed_bytes > free.free_bytes) {
    refuse(
        "{}: reading it may take {} of RAM or more, but {} leaves {}. Check that it is the right file, or "
        "make more memory free.",
        source, format_byte_size(kProgramBytes + needed_bytes), free.limited_by,
        format_byte_size(free.free_bytes));
  }
  granted().most_bytes = needed_bytes;
}

uint64_t most_reading_room_bytes() {
  const std::lock_guard lock(granted().mutex);
  return granted().most_bytes;
}

void ask_room_for_json(uint64_t text_bytes, std::string_view source) {
  ask_reading_room(5 * text_bytes, source);
}

std::string read_json_text(const std::string& path, uint64_t most_bytes) {
  // One that is too large is refused as that, unread.
  if (model_path::is_file(path)) {
    if (const uint64_t bytes = model_path::open(path).size_bytes(); bytes <= most_bytes)
      ask_room_for_json(bytes, path);
  }
  return model_path::read_text_file(path, most_bytes);
}

Json parse_model_settings(std::string_view text, std::string_view source) {
  constexpr uint64_t kValueBytes = 256;  // A member in a list that has just doubled, and in copies.
  const auto values =
      std::ranges::count_if(text, [](char byte) { return byte == ',' || byte == '[' || byte == '{'; });
  ask_reading_room(8 * text.size() + kValueBytes * values, source);
  return Json::parse(text, source);
}

}  // namespace snug

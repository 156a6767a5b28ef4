#include "checkpoint/hub/remote_stream.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/hub/retry.h"

namespace snug::hub {

std::string_view RemoteStream::refill() {
  const uint64_t wanted_bytes =
      std::min(std::clamp(3 * offset_bytes_, 64 * kKiB, 2 * kMiB), file_.size_bytes - offset_bytes_);
  buffer_.clear();
  buffer_.reserve(wanted_bytes);
  Retries(printable(file_.name), kMostRetries, reporter_).run([&] {
    if (buffer_.size() == wanted_bytes) return;
    const uint64_t first_bytes = offset_bytes_ + buffer_.size();
    uint64_t passed_bytes = 0;
    const auto take = [&](const Response& response, std::string_view bytes) {
      if (response.status != 206) {  // The whole file is coming.
        const uint64_t early_bytes = std::min<uint64_t>(bytes.size(), first_bytes - passed_bytes);
        bytes.remove_prefix(early_bytes);
        passed_bytes += early_bytes;
      } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", first_bytes))) {
        throw Setback{printable(response.origin) + " sent the wrong part of the file"};
      }
      const uint64_t room_bytes = wanted_bytes - buffer_.size();
      buffer_ += bytes.substr(0, room_bytes);
      return bytes.size() <= room_bytes;
    };
    client_.read(file_, first_bytes, wanted_bytes - buffer_.size(), take);
    if (buffer_.size() < wanted_bytes) throw Setback{"the answer ended before the file did"};
  });
  offset_bytes_ += wanted_bytes;
  return buffer_;
}

}  // namespace snug::hub

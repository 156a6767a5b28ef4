#include "checkpoint/hub/download.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/hub/partial_file.h"
#include "checkpoint/hub/retry.h"

namespace snug::hub {
namespace {

// The Hub's storage refuses to send tens of gigabytes in one answer. At this size, the pause between two
// answers costs nothing.
constexpr uint64_t kMostRangeBytes = 4 * kGiB;

// Makes `partial` end where the response's body begins.
void align_with(const Response& response, PartialFile& partial) {
  if (response.status != 206) {
    partial.clear();
  } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", partial.size_bytes()))) {
    partial.clear();
    throw Setback{printable(response.origin) + " sent the wrong part of the file"};
  }
}

void fill(PartialFile& partial, const RemoteFile& file, Client& client, Reporter& reporter) {
  const std::string name = printable(file.name);
  Retries retries(name, kMostRetries, reporter);
  // Only new ground earns more retries, or a server that starts over and cuts at one spot would hold us
  // forever.
  uint64_t furthest_bytes = partial.size_bytes();
  const auto fetch_range = [&] {
    const uint64_t first_bytes = partial.size_bytes();
    bool has_begun = false;
    bool is_range = false;
    const auto take = [&](const Response& response, std::string_view bytes) {
      if (!std::exchange(has_begun, true)) align_with(response, partial);
      is_range = response.status == 206;
      if (bytes.size() > file.size_bytes - partial.size_bytes()) {
        partial.clear();
        throw Setback{printable(response.origin) + " sent more bytes than the file has"};
      }
      partial.append(bytes);
      if (partial.size_bytes() > furthest_bytes) {
        furthest_bytes = partial.size_bytes();
        retries.reset();
      }
      reporter.progress(name, partial.size_bytes(), file.size_bytes);
      return true;
    };
    client.read(file, first_bytes, std::min(kMostRangeBytes, file.size_bytes - first_bytes), take);
    if (!is_range && partial.size_bytes() < file.size_bytes)
      throw Setback{"the answer ended before the file did"};
  };
  retries.run([&] {
    while (partial.size_bytes() < file.size_bytes) fetch_range();
  });
}

// False if the checksum did not match.
bool fetch_blob(const RemoteFile& file, Client& client, const Cache& cache, Reporter& reporter) {
  PartialFile partial(cache.partial_path(file), file, reporter);
  if (partial.size_bytes() > 0) {
    reporter.note(fmt::format("{}: resuming at {} of {}.", printable(file.name),
                              format_byte_size(partial.size_bytes()), format_byte_size(file.size_bytes)));
  }
  fill(partial, file, client, reporter);
  return partial.finish_as(cache.blob_path(file));
}

}  // namespace

void download(const RemoteFile& file, Client& client, const Cache& cache, Reporter& reporter) {
  const Descriptor lock = cache.lock_blob(file, reporter);
  if (is_file(cache.snapshot_path(file.commit, file.name))) return;
  const std::string name = printable(file.name);
  if (!cache.has_blob(file)) {
    if (!is_checksum(file.etag))
      reporter.warn(name + ": the server gives no checksum; only the size is checked.");
    if (!fetch_blob(file, client, cache, reporter)) {
      reporter.warn(name + ": the checksum does not match. Downloading it again.");
      if (!fetch_blob(file, client, cache, reporter)) {
        fail(
            "{}: the checksum did not match, twice, so the file was deleted. Check HF_ENDPOINT and any "
            "proxy, then try again.",
            name);
      }
    }
  }
  cache.link_blob(file);
}

}  // namespace snug::hub

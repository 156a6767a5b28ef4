#include "api/disk_watch.h"

#include <algorithm>

#include "base/error.h"

namespace snug {
namespace {

// A network disk that has gone away gives no error: its reads never end.
constexpr double kMostStalledSeconds = 60;

}  // namespace

void DiskWatch::check_if_due() {
  if (since_check_.seconds() < kSecondsBetweenChecks) return;
  try {
    for (const auto& file : files_) file->check();
    if (has_failed_) reporter_.warn("the weights can be read again.");
    has_failed_ = false;
  } catch (const Error& error) {
    if (!has_failed_) reporter_.warn(fmt::format("health checks now fail: {}", error.what()));
    has_failed_ = true;
  }
  since_check_ = {};
}

bool DiskWatch::is_readable() const {
  return !has_failed_ && std::ranges::none_of(files_, [](const auto& file) {
    return file->stalled_seconds() > kMostStalledSeconds;
  });
}

}  // namespace snug

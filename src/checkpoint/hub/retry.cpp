#include "checkpoint/hub/retry.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/string_util.h"

namespace snug::hub {
namespace {

constexpr double kFirstWaitSeconds = 0.25;
// The Hub counts requests over five minutes, so it never has reason to ask for much more.
constexpr double kMostWaitSeconds = 330;

// From `RateLimit: "api";r=0;t=55`, else from `Retry-After: 55`.
std::optional<double> asked_wait_seconds(const Response& response) {
  std::optional<uint64_t> seconds = parse_unsigned(response.header("retry-after"));
  if (response.status == 429) {  // Other answers carry RateLimit too, as mere information.
    for (const std::string_view field : split(response.header("ratelimit"), ';')) {
      if (trim(field).starts_with("t=")) seconds = parse_unsigned(trim(field).substr(2));
    }
  }
  return seconds ? std::optional(static_cast<double>(*seconds)) : std::nullopt;
}

}  // namespace

void throw_if_busy(const Response& response) {
  const long status = response.status;
  if (status != 408 && status != 429 && (status < 500 || status == 501)) return;
  throw Setback{
      fmt::format("{} answered {}{}", printable(response.origin), response.status_text(),
                  status == 429 ? " (too many requests; the limit is higher with HF_TOKEN set)" : ""),
      asked_wait_seconds(response)};
}

void Retries::wait_after(const Setback& setback) {
  const double seconds = setback.wait_seconds.value_or(kFirstWaitSeconds * (1 << used_));
  if (seconds > kMostWaitSeconds) {
    fail("{}: {}. Try again in {:g} s, as it asks.", subject_, setback.cause, seconds);
  }
  if (used_++ == most_retries_) {
    fail("{}: {}. Check the network, then try again; what was downloaded is kept.", subject_, setback.cause);
  }
  reporter_.note(fmt::format("{}: {}. Trying again in {:g} s.", subject_, setback.cause, seconds));
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace snug::hub

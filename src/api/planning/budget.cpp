#include "api/planning/budget.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace snug {

Budget::Budget(std::optional<uint64_t> asked_bytes, FreeMemory free)
    : asked_bytes_(asked_bytes),
      free_(std::move(free)),
      is_users_(asked_bytes && *asked_bytes <= free_.free_bytes),
      bytes_(is_users_ ? *asked_bytes : free_.default_budget_bytes()),
      ceiling_bytes_(is_users_ ? bytes_ : free_.free_bytes) {}

void Budget::warn_if_lowered(Reporter& reporter) const {
  if (asked_bytes_ && !is_users_) {
    reporter.warn(fmt::format("--ram {} is more than {} allows, so the budget is lowered to {}.",
                              format_byte_size(*asked_bytes_), free_.limited_by, format_byte_size(bytes_)));
  }
}

std::string Budget::origin() const { return is_users_ ? "--ram" : free_.limited_by + ", less a margin"; }

void Budget::require(uint64_t floor_bytes, std::string_view what, std::string_view other_advice) {
  if (could_hold(floor_bytes)) {
    bytes_ = std::max(bytes_, floor_bytes);
    return;
  }
  const uint64_t floor_mib = ceil_div(floor_bytes, kMiB);
  const std::string cause =
      is_users_ ? fmt::format("--ram is {}", format_byte_size(bytes_))
                : fmt::format("{} leaves {}", free_.limited_by, format_byte_size(free_.free_bytes));
  const std::string advice = fmt::format(
      "{} --ram {}MiB", floor_bytes <= free_.free_bytes ? "Pass" : "Make that much memory free and pass",
      floor_mib);
  throw Error(ErrorKind::does_not_fit,
              fmt::format("{} needs at least {} MiB of RAM, but {}. {} or more{}.", what, floor_mib, cause,
                          advice, other_advice),
              floor_mib * kMiB);
}

}  // namespace snug

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/reporter.h"
#include "hardware/machine.h"

namespace snug {

// How much RAM the process may use, from what the user asked for and what is free.
class Budget {
 public:
  // More than is free is lowered to the default.
  Budget(std::optional<uint64_t> asked_bytes, FreeMemory free);
  void warn_if_lowered(Reporter& reporter) const;

  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  [[nodiscard]] uint64_t free_bytes() const { return free_.free_bytes; }
  // "--ram", or "the cgroup's limit of 1.00 GiB, less a margin".
  [[nodiscard]] std::string origin() const;

  // A default budget gives up its margin before it refuses a model.
  [[nodiscard]] bool could_hold(uint64_t needed_bytes) const { return needed_bytes <= ceiling_bytes_; }
  // Grows to `floor_bytes` if it must and may. Otherwise throws does_not_fit, saying that `what` needs it.
  void require(uint64_t floor_bytes, std::string_view what, std::string_view other_advice);

 private:
  std::optional<uint64_t> asked_bytes_;
  FreeMemory free_;
  bool is_users_;
  uint64_t bytes_;
  uint64_t ceiling_bytes_;
};

}  // namespace snug

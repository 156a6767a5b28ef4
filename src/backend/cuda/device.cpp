// What real and emulated devices have in common.

#include "backend/cuda/device.h"

#include "base/error.h"
#include "base/string_util.h"

namespace snug::cuda {

std::optional<PeerLink> peer_link_setting() {
  const std::optional<std::string> name = environment_variable("SNUG_CUDA_PEERS");
  if (!name) return std::nullopt;
  if (*name == "none") return PeerLink::none;
  if (*name == "pcie") return PeerLink::pcie;
  if (*name == "nvlink") return PeerLink::nvlink;
  refuse("SNUG_CUDA_PEERS: '{}' is not valid. Give none, pcie or nvlink.", printable(*name));
}

uint32_t stand_in_count() {
  constexpr uint64_t kMost = 16;
  const std::optional<std::string> text = environment_variable("SNUG_CUDA_STAND_IN");
  if (!text) return 0;
  const uint64_t count = parse_unsigned(*text).value_or(0);
  if (count == 0 || count > kMost)
    refuse("SNUG_CUDA_STAND_IN: '{}' is not valid. Give a number from 1 to {}.", printable(*text), kMost);
  return static_cast<uint32_t>(count);
}

}  // namespace snug::cuda

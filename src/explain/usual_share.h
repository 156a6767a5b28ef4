#pragma once

namespace snug::explain {

// Of a GPU's memory, what a server takes unless it is told otherwise.
inline constexpr double kUsualShare = 0.9;

}  // namespace snug::explain

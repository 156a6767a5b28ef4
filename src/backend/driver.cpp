#include "backend/driver.h"

namespace snug::gpu {

std::vector<const Driver*>& drivers() {
  static std::vector<const Driver*> all;
  return all;
}

}  // namespace snug::gpu

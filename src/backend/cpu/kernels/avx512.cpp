#include "backend/cpu/kernels/avx512_lanes.h"
#include "backend/cpu/kernels/table.h"

namespace snug::cpu {

Kernels avx512_kernels() { return kernels_for<Avx512Lanes>("avx512"); }

}  // namespace snug::cpu

// Stands in for libcuda from a driver for CUDA 11.4, which the runtime finds too old to ask anything else.

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int cuDriverGetVersion(int* version) {
  *version = 11040;
  return 0;
}
// NOLINTEND(readability-identifier-naming)

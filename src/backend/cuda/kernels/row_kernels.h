#pragma once

#include "backend/cuda/kernels/kernels.h"

// The kernels that make each column of a row from a few others, and those for a residual of several streams.
namespace snug::cuda {

struct MapArguments {
  // `affine` is x y + z, and `clamp` keeps x between y and z.
  enum class Kind : uint32_t { scale, scale_by_position, cap, add, activate, gate, affine, clamp, join };

  const uint32_t* rows;
  const PassHeader* pass;
  uint32_t is_narrow;
  Kind kind;
  float number;
  uint32_t period, offset;  // Of positions. For `join`, a head's columns, and where y's start among them.
  ActivationCurve curve;
  Source x, y, z;  // Without data, y is 1 and z is 0.
  uint32_t width;
  Target out;
};

struct MixStreamsArguments {
  const uint32_t* rows;
  Source x, weights, addend;  // The last two may have no data.
  uint32_t streams, stream_width, first_weight, outputs;
  Target out;
};

inline constexpr uint32_t kMostStreams = 64;

struct WeighStreamsArguments {
  const uint32_t* rows;
  Source scores;
  const float* scales;
  const float* biases;
  uint32_t streams, width, iterations;
  float epsilon;
  Target out;
};

struct RootOfDotArguments {
  const uint32_t* rows;
  Source x, y;
  uint32_t head_width;
  float scale;
  Target out;
};

// The comments give each grid.
inline constexpr uint32_t kMapColumns = 1024;
Kernel<MapArguments> map_kernel();  // Rows by blocks of columns.
inline constexpr uint32_t kMixColumns = 256;
Kernel<MixStreamsArguments> mix_streams_kernel();      // Rows by blocks of one stream's columns.
Kernel<WeighStreamsArguments> weigh_streams_kernel();  // Rows.
Kernel<RootOfDotArguments> root_of_dot_kernel();       // Rows by heads.

}  // namespace snug::cuda

#pragma once

#include <array>
#include <string_view>

#include "backend/cuda/kernels/arguments.h"

// The kernels, as the host finds them. They are compiled by nvcc, or for the emulator.
namespace snug::cuda {

struct KernelEntry {
  const void* function = nullptr;
  void (*call)(const void* function, const void* arguments) = nullptr;  // For the emulator.
  uint32_t threads = 0;
  uint32_t shared_bytes = 0;
};

template <typename Arguments>
struct Kernel : KernelEntry {
  Kernel() = default;
  Kernel(void (*kernel)(Arguments), uint32_t thread_count, uint32_t bytes = 0)
      : KernelEntry{reinterpret_cast<const void*>(kernel), call_with, thread_count, bytes} {}

  static void call_with(const void* kernel, const void* arguments) {
    reinterpret_cast<void (*)(Arguments)>(const_cast<void*>(kernel))(
        *static_cast<const Arguments*>(arguments));
  }
};

// The ways to share a product out. All give the same bits. The first five give each slice a warp, and are
// named by the tiles and the tokens that a block takes. A shallow one has fewer weights in flight, and so
// more blocks at once. `wide` needs Hopper.
enum class Tiling : uint32_t { split_1x8, shallow_1x8, split_2x8, split_2x16, split_2x32, many, wide };
inline constexpr std::array<std::string_view, 7> kTilingNames = {"1x8",  "1x8-shallow", "2x8", "2x16",
                                                                 "2x32", "many",        "wide"};

// Its grid is blocks of tokens by blocks of tiles.
struct ProductKernel {
  Kernel<ProductArguments> kernel;
  uint32_t tokens = 0;
  uint32_t tiles = 0;
};
// Turing has no bf16, so there such weights become f16 in registers. f32 is never `wide`.
ProductKernel packed_product_kernel(Tiling tiling, bool is_turing);
ProductKernel bf16_product_kernel(Tiling tiling, bool is_turing);
ProductKernel f16_product_kernel(Tiling tiling);
ProductKernel f32_product_kernel(Tiling tiling);
ProductKernel coded_product_kernel(Form form, Tiling tiling);

inline ProductKernel product_kernel(Form form, Tiling tiling, bool is_turing) {
  if (is_coded(form)) return coded_product_kernel(form, tiling);
  return form == Form::packed ? packed_product_kernel(tiling, is_turing)
         : form == Form::bf16 ? bf16_product_kernel(tiling, is_turing)
         : form == Form::f16  ? f16_product_kernel(tiling)
                              : f32_product_kernel(tiling);
}

// The comments give each grid.
Kernel<BeginArguments> begin_kernel();         // Rows.
Kernel<LookupArguments> lookup_kernel();       // Rows by slices. It writes floats.
Kernel<NormArguments> norm_kernel();           // Rows by runs of columns.
Kernel<AdaptArguments> project_down_kernel();  // Rows by the highest rank.
inline constexpr uint32_t kAdaptColumns = 256;
Kernel<AdaptArguments> adapt_kernel();  // Rows by blocks of columns.

Kernel<SampleArguments> sample_kernel();  // Queries.

Kernel<LayOutArguments> measure_kernel();  // Outputs. It finds the rows' tops, and so comes first.
Kernel<LayOutArguments> lay_out_kernel();  // Tiles by slices.

}  // namespace snug::cuda

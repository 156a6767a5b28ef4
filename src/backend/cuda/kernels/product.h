#pragma once

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/weights.h"

// Weights times any number of tokens on tensor cores, with one order of summation. For few tokens each slice
// has a warp; for many, each warp goes through all the slices of its own rows.
namespace snug::cuda {

struct alignas(16) Quad {
  float of[4];  // Rows g and g + 8 of a tile, by tokens 2p and 2p + 1 of a group.
};

// All that follows the sums: scales, the bias, the activation and the residual.
template <Form kForm, bool kAsF16>
SNUG_DEVICE void finish_quad(const ProductArguments& in, uint32_t rows, uint32_t tile, uint32_t group,
                             const float* sums) {
  if (tile >= in.matrix.tiles) return;
  const uint32_t first_row = tile * kTileRows + lane_number() / 4;
  SNUG_UNROLL
  for (int side = 0; side < 2; ++side) {
    const uint32_t token = group * 8 + lane_number() % 4 * 2 + side;
    if (token >= rows) continue;
    float values[2];
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half) {
      values[half] = sums[2 * half + side];
      if constexpr (Operands<kForm, kAsF16>::kIsScaled)
        values[half] *= scale_out_of_f16(in.matrix.tops[first_row + 8 * half]);
      if constexpr (kAsF16) values[half] *= in.x.scales[token];
      if (in.bias != nullptr) values[half] += in.bias[first_row + 8 * half];
    }
    values[0] = activate(in.curve, values[0]);
    if (in.is_gated != 0) {
      const uint32_t column = tile * 8 + lane_number() / 4;
      if (column < in.width) write(in.out, token, column, values[0] * values[1]);
      continue;
    }
    values[1] = activate(in.curve, values[1]);
    SNUG_UNROLL
    for (int half = 0; half < 2; ++half) {
      const uint32_t column = first_row + 8 * half;
      if (column >= in.width) continue;
      if (in.addend.data != nullptr)
        values[half] += in.addend.data[size_t{token} * in.addend.stride + column];
      write(in.out, token, column, values[half]);
    }
  }
}

// A warp takes kTiles tiles by kGroups groups of 8 tokens, and keeps kAhead steps of weights in flight.
template <Form kForm, bool kAsF16, bool kIsSplit, int kTiles, int kGroups, int kAhead>
struct Product {
  static constexpr int kWarps = kIsSplit ? kMostSlices : 4;
  static constexpr int kQuads = kTiles * kGroups;
  static constexpr int kPlanes = kForm == Form::f32 ? 2 : 1;
  static_assert(kIsSplit ? kQuads <= kWarps : kAhead <= 2, "a slice has an even number of steps");

  using Weights = Operands<kForm, kAsF16>;
  using Inputs = Vector[kPlanes][2];

  SNUG_DEVICE static void multiply(float (&sums)[4], const Weights& weights, const Inputs& x, int quarter) {
    const auto add = [&](const uint32_t* registers, const Vector& inputs) {
      const uint32_t b0 = quarter % 2 != 0 ? inputs.z : inputs.x;
      const uint32_t b1 = quarter % 2 != 0 ? inputs.w : inputs.y;
      if constexpr (!kAsF16) {
        mma_bf16(sums, registers + 4 * quarter, b0, b1);
      } else if constexpr (kForm == Form::packed || kForm == Form::bf16) {
        mma_f16_in_halves(sums, registers + 4 * quarter, b0, b1);
      } else {
        mma_f16(sums, registers + 4 * quarter, b0, b1);
      }
    };
    if constexpr (kForm == Form::f32) {
      add(weights.second, x[0][quarter / 2]);
      add(weights.first, x[1][quarter / 2]);
    }
    add(weights.first, x[0][quarter / 2]);
  }

  SNUG_DEVICE static void load_inputs(const Target& staged, uint32_t group, uint32_t step, bool is_token,
                                      Inputs& x) {
    const Vector* const first =
        static_cast<const Vector*>(staged.data) + (size_t{group} * staged.stride + step) * 64 + lane_number();
    SNUG_UNROLL
    for (int i = 0; i < 2 * kPlanes; ++i)
      x[i / 2][i % 2] = is_token ? first[i / 2 * (staged.plane_halves / 8) + i % 2 * 32] : Vector{};
  }

  SNUG_DEVICE static void run(const ProductArguments& in) {
    let_next_kernel_start();
    const Matrix& matrix = in.matrix;
    const uint32_t group = block_x() * kGroups;
    if (group > 0 && group * 8 >= *in.rows) return;
    const uint32_t warp = warp_number();
    const uint32_t first_tile = (kIsSplit ? block_y() : block_y() * kWarps + warp) * kTiles;
    const auto tile = [&](int t) { return smaller(first_tile + t, matrix.tiles - 1); };
    const uint32_t first = kIsSplit ? warp * matrix.slice_steps : 0;
    const uint32_t end = kIsSplit ? smaller(first + matrix.slice_steps, matrix.steps) : matrix.steps;

    // Weights do not depend on the previous kernel, so they are asked for while it still runs.
    StoredStep<kForm> ring[kAhead][kTiles];
    Tops tops[kTiles] = {};
    uint32_t fixes[kTiles] = {};
    SNUG_UNROLL
    for (int t = 0; t < kTiles; ++t) {
      SNUG_UNROLL
      for (int d = 0; d < kAhead; ++d) ring[d][t].load(matrix, tile(t), smaller(first + d, matrix.steps - 1));
      if (kForm == Form::packed || Weights::kIsScaled) tops[t].load(matrix, tile(t));
      if (kForm == Form::packed && first < end) fixes[t] = load_fix(matrix, tile(t), kIsSplit ? warp : 0);
    }
    const uint32_t rows = *in.rows;
    wait_for_previous_kernel();
    if (rows == 0) return;

    Quad totals[kQuads] = {};
    for (uint32_t start = first; start < end; start += matrix.slice_steps) {
      const uint32_t slice_end = smaller(start + matrix.slice_steps, end);
      Quad sums[kQuads] = {};
      for (uint32_t lot = start; lot < slice_end; lot += kAhead) {
        SNUG_UNROLL
        for (int d = 0; d < kAhead; ++d) {
          const uint32_t step = lot + d;
          if (step >= slice_end) break;
          Inputs x[kGroups];
          SNUG_UNROLL
          for (int g = 0; g < kGroups; ++g)
            load_inputs(in.x, group + g, step, kGroups > 1 || group * 8 + lane_number() / 4 < rows, x[g]);
          SNUG_UNROLL
          for (int t = 0; t < kTiles; ++t) {
            Weights weights;
            weights.unpack(ring[d][t], tops[t]);
            if (step + kAhead < end) ring[d][t].load(matrix, tile(t), step + kAhead);
            weights.finish(tops[t], fixes[t], step - start);
            SNUG_UNROLL
            for (int i = 0; i < 4 * kGroups; ++i)
              multiply(sums[t * kGroups + i % kGroups].of, weights, x[i % kGroups], i / kGroups);
          }
        }
      }
      SNUG_UNROLL
      for (int i = 0; i < 4 * kQuads; ++i)
        totals[i / 4].of[i % 4] =
            kIsSplit ? sums[i / 4].of[i % 4] : totals[i / 4].of[i % 4] + sums[i / 4].of[i % 4];
      if constexpr (kIsSplit) {
        break;
      } else if (kForm == Form::packed && slice_end < end) {
        SNUG_UNROLL
        for (int t = 0; t < kTiles; ++t) fixes[t] = load_fix(matrix, tile(t), slice_end / matrix.slice_steps);
      }
    }

    if constexpr (kIsSplit) {
      auto* const parts = reinterpret_cast<Quad*>(shared_memory()) + lane_number();
      SNUG_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) parts[(warp * kQuads + quad) * 32] = totals[quad];
      sync_block();
      if (warp >= kQuads) return;
      Quad total{};
      for (uint32_t slice = 0; slice < matrix.slices; ++slice) {
        const Quad part = parts[(slice * kQuads + warp) * 32];
        SNUG_UNROLL
        for (int i = 0; i < 4; ++i) total.of[i] += part.of[i];
      }
      finish_quad<kForm, kAsF16>(in, rows, first_tile + warp / kGroups, group + warp % kGroups, total.of);
    } else {
      SNUG_UNROLL
      for (int quad = 0; quad < kQuads; ++quad)
        finish_quad<kForm, kAsF16>(in, rows, first_tile + quad / kGroups, group + quad % kGroups,
                                   totals[quad].of);
    }
  }
};

template <typename Shape>
SNUG_KERNEL(Shape::kWarps * 32)
product(SNUG_ARGUMENTS ProductArguments in) {
  Shape::run(in);
}

template <Form kForm, bool kAsF16, bool kIsSplit, int kTiles, int kGroups, int kAhead>
ProductKernel product_kernel() {
  // A step of f32 takes twice the registers.
  constexpr bool kIsF32 = kForm == Form::f32;
  constexpr int kOwnGroups = kIsF32 && kGroups > 4 ? 4 : kGroups;
  using Shape = Product<kForm, kAsF16, kIsSplit, kTiles, kOwnGroups, kIsF32 ? (kAhead + 1) / 2 : kAhead>;
  constexpr uint32_t kThreads = Shape::kWarps * 32;
  return {{product<Shape>, kThreads, kIsSplit ? kThreads * Shape::kQuads * uint32_t{sizeof(Quad)} : 0},
          8 * kOwnGroups,
          kIsSplit ? kTiles : kTiles * Shape::kWarps};
}

template <Form kForm, bool kAsF16>
ProductKernel mma_product_kernel(Tiling tiling) {
  if (tiling == Tiling::split_1x8) return product_kernel<kForm, kAsF16, true, 1, 1, 4>();
  if (tiling == Tiling::split_2x8) return product_kernel<kForm, kAsF16, true, 2, 1, 2>();
  if (tiling == Tiling::split_2x16) return product_kernel<kForm, kAsF16, true, 2, 2, 2>();
  if (tiling == Tiling::split_2x32) return product_kernel<kForm, kAsF16, true, 2, 4, 2>();
  return product_kernel<kForm, kAsF16, false, 2, 8, 1>();
}

}  // namespace snug::cuda

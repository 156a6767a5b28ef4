#pragma once

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/rows.h"
#include "backend/cuda/kernels/weights.h"

// Weights times any number of tokens on tensor cores, with one order of summation. For few tokens each slice
// has a warp; for many, each warp goes through all the slices of its own rows.
namespace snug::cuda {

struct alignas(16) Quad {
  float of[4];  // Rows g and g + 8 of a tile, by tokens 2p and 2p + 1 of a group.

  SNUG_DEVICE void add(const Quad& other) {
    SNUG_UNROLL
    for (int i = 0; i < 4; ++i) of[i] += other.of[i];
  }
};

// All that follows a tile's sums: scales, the bias, the activation and the residual. `values` are the quads
// of kGroups groups. All is read before anything is written, so that the reads are in flight together.
template <Form kForm, bool kAsF16, int kGroups>
SNUG_DEVICE void finish_tile(const ProductArguments& in, uint32_t rows, uint32_t tile, uint32_t first_group,
                             float (&values)[4 * kGroups]) {
  if (tile >= in.matrix.tiles) return;
  const auto for_each = [&](const auto& visit) {
    SNUG_UNROLL
    for (int i = 0; i < 4 * kGroups; ++i)
      visit(i, (first_group + i / 4) * 8 + lane_number() % 4 * 2 + i % 2,
            tile * kTileRows + lane_number() / 4 + i % 4 / 2 * 8);
  };
  if constexpr (Operands<kForm, kAsF16>::kIsScaled)
    for_each(
        [&](int i, uint32_t /*token*/, uint32_t row) { values[i] *= scale_out_of_f16(in.matrix.tops[row]); });
  if constexpr (kAsF16)
    for_each([&](int i, uint32_t token, uint32_t /*row*/) { values[i] *= in.x.scales[token]; });
  if (in.bias != nullptr)
    for_each([&](int i, uint32_t /*token*/, uint32_t row) { values[i] += in.bias[row]; });
  if (in.is_gated != 0) {
    const uint32_t column = tile * 8 + lane_number() / 4;
    for_each([&](int i, uint32_t token, uint32_t /*row*/) {
      if (i % 4 < 2 && token < rows && column < in.width)
        write(in.out, token, column, activate(in.curve, values[i], values[i | 2]));
    });
    return;
  }
  if (in.curve.kind != ActivationCurve::Kind::none)
    for_each([&](int i, uint32_t /*token*/, uint32_t /*row*/) { values[i] = activate(in.curve, values[i]); });
  if (in.addend.data != nullptr) {
    for_each([&](int i, uint32_t token, uint32_t row) {
      values[i] +=
          in.addend.data[size_t{smaller(token, rows - 1)} * in.addend.stride + smaller(row, in.width - 1)];
    });
  }
  for_each([&](int i, uint32_t token, uint32_t row) {
    if (token < rows && row < in.width) write(in.out, token, row, values[i]);
  });
}

// A warp takes kTiles tiles by kGroups groups of 8 tokens, and keeps kAhead steps of weights in flight.
template <Form kForm, bool kAsF16, bool kIsSplit, int kTiles, int kGroups, int kAhead>
struct Product {
  static constexpr int kWarps = kIsSplit ? kMostSlices : 4;
  static constexpr int kQuads = kTiles * kGroups;
  // On a multiprocessor. For one group of tokens, a second keeps the memory busy while the first starts or
  // ends.
  static constexpr int kBlocksAtOnce = kQuads == 1 && kForm != Form::f32 ? 2 : 1;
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

    // One group's inputs are read a step ahead, and only for the tokens that there are.
    const bool is_token = group * 8 + lane_number() / 4 < rows;
    Inputs next_x;
    if constexpr (kGroups == 1) load_inputs(in.x, group, first, is_token && first < end, next_x);
    // Each warp's sums so far. In registers they would leave no room for the inputs.
    Quad* const parts = reinterpret_cast<Quad*>(shared_memory()) + lane_number();
    const auto part = [&](uint32_t of_warp, uint32_t quad) -> Quad& {
      return parts[(of_warp * kQuads + quad) * 32];
    };
    for (uint32_t start = first; start < end; start += matrix.slice_steps) {
      const uint32_t slice_end = smaller(start + matrix.slice_steps, end);
      Quad sums[kQuads] = {};
      for (uint32_t lot = start; lot < slice_end; lot += kAhead) {
        SNUG_UNROLL
        for (int d = 0; d < kAhead; ++d) {
          const uint32_t step = lot + d;
          if (step >= slice_end) break;
          Inputs x[kGroups];
          if constexpr (kGroups == 1) {
            SNUG_UNROLL
            for (int i = 0; i < 2 * kPlanes; ++i) x[0][i / 2][i % 2] = next_x[i / 2][i % 2];
            load_inputs(in.x, group, step + 1, is_token && step + 1 < end, next_x);
          } else {
            SNUG_UNROLL
            for (int g = 0; g < kGroups; ++g) load_inputs(in.x, group + g, step, true, x[g]);
          }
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
      for (int quad = 0; quad < kQuads; ++quad) {
        if (!kIsSplit) sums[quad].add(start == 0 ? Quad{} : part(warp, quad));
        part(warp, quad) = sums[quad];
      }
      if constexpr (kIsSplit) {
        break;
      } else if (kForm == Form::packed && slice_end < end) {
        SNUG_UNROLL
        for (int t = 0; t < kTiles; ++t) fixes[t] = load_fix(matrix, tile(t), slice_end / matrix.slice_steps);
      }
    }

    if constexpr (kIsSplit) {
      sync_block();
      if (warp >= kQuads) return;
      Quad total{};
      SNUG_UNROLL
      for (uint32_t slice = 0; slice < kMostSlices; ++slice) {
        if (slice < matrix.slices) total.add(part(slice, warp));
      }
      finish_tile<kForm, kAsF16, 1>(in, rows, first_tile + warp / kGroups, group + warp % kGroups, total.of);
    } else {
      SNUG_UNROLL_BY(1)
      for (uint32_t t = 0; t < kTiles; ++t) {
        float totals[4 * kGroups];
        SNUG_UNROLL
        for (int i = 0; i < 4 * kGroups; ++i) totals[i] = part(warp, t * kGroups + i / 4).of[i % 4];
        finish_tile<kForm, kAsF16, kGroups>(in, rows, first_tile + t, group, totals);
      }
    }
  }
};

template <typename Shape>
SNUG_KERNEL(Shape::kWarps * 32, Shape::kBlocksAtOnce)
product(SNUG_ARGUMENTS ProductArguments in) {
  Shape::run(in);
}

// kAhead is for packed weights. A step of the others takes more registers.
template <Form kForm, bool kAsF16, bool kIsSplit, int kTiles, int kGroups, int kAhead>
ProductKernel product_kernel() {
  constexpr int kOwnGroups = kForm == Form::f32 && kGroups > 4 ? 4 : kGroups;
  constexpr int kMostAhead = kForm == Form::packed ? 4 : kForm == Form::f32 ? 2 / kTiles : 2;
  using Shape = Product < kForm, kAsF16, kIsSplit, kTiles, kOwnGroups,
        kAhead<kMostAhead ? kAhead : kMostAhead>;
  constexpr uint32_t kThreads = Shape::kWarps * 32;
  return {{product<Shape>, kThreads, kThreads * Shape::kQuads * uint32_t{sizeof(Quad)}},
          8 * kOwnGroups,
          kIsSplit ? kTiles : kTiles * Shape::kWarps};
}

template <Form kForm, bool kAsF16>
ProductKernel mma_product_kernel(Tiling tiling) {
  if (tiling == Tiling::split_1x8) return product_kernel<kForm, kAsF16, true, 1, 1, 4>();
  if (tiling == Tiling::shallow_1x8) return product_kernel<kForm, kAsF16, true, 1, 1, 2>();
  if (tiling == Tiling::split_2x8) return product_kernel<kForm, kAsF16, true, 2, 1, 2>();
  if (tiling == Tiling::split_2x16) return product_kernel<kForm, kAsF16, true, 2, 2, 2>();
  if (tiling == Tiling::split_2x32) return product_kernel<kForm, kAsF16, true, 2, 4, 2>();
  return product_kernel<kForm, kAsF16, false, 2, 8, 1>();
}

}  // namespace snug::cuda

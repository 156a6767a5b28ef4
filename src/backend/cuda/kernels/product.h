#pragma once

#include "backend/cuda/kernels/codes.h"
#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/rows.h"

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

// What one block of tokens multiplies, and where the results go.
struct Assignment {
  Matrix matrix;
  uint32_t first_group;  // Of 8 tokens.
  uint32_t rows;         // The end of its tokens.
  uint32_t row_shift, column_shift;
};

// Calls visit(i, token, row) for each of a lane's sums.
template <int kGroups, typename Visit>
SNUG_DEVICE void for_each_sum(uint32_t tile, uint32_t first_group, const Visit& visit) {
  SNUG_UNROLL
  for (int i = 0; i < 4 * kGroups; ++i)
    visit(i, (first_group + i / 4) * 8 + lane_number() % 4 * 2 + i % 2,
          tile * kTileRows + lane_number() / 4 + i % 4 / 2 * 8);
}

template <int kGroups>
SNUG_DEVICE void activate_and_write(const ProductArguments& in, const Assignment& own, uint32_t tile,
                                    uint32_t first_group, float* values) {
  const bool is_gated = in.is_gated != 0;
  if (is_gated) {
    for_each_sum<kGroups>(tile, first_group, [&](int i, uint32_t /*token*/, uint32_t /*row*/) {
      if (i % 4 < 2) values[i] = activate(in.curve, values[i], values[i | 2]);
    });
  } else if (in.curve.kind != ActivationCurve::Kind::none) {
    for_each_sum<kGroups>(tile, first_group, [&](int i, uint32_t /*token*/, uint32_t /*row*/) {
      values[i] = activate(in.curve, values[i]);
    });
  }
  for_each_sum<kGroups>(tile, first_group, [&](int i, uint32_t token, uint32_t row) {
    const uint32_t column = is_gated ? row - tile * 8 : row;
    if (token < own.rows && column < in.width && (i % 4 < 2 || !is_gated))
      write(in.out, token + own.row_shift, column + own.column_shift, values[i]);
  });
}

// All that follows a tile's sums: scales, the bias, and the residual or the activation. `values` are the
// quads of kGroups groups. All is read before anything is written, so that the reads are in flight together.
template <Form kForm, bool kAsF16, int kGroups>
SNUG_DEVICE void finish_tile(const ProductArguments& in, const Assignment& own, uint32_t tile,
                             uint32_t first_group, float (&values)[4 * kGroups]) {
  if (tile >= in.matrix.tiles) return;
  const auto for_each = [&](const auto& visit) { for_each_sum<kGroups>(tile, first_group, visit); };
  if constexpr (Operands<kForm, kAsF16>::kIsScaled) {
    for_each([&](int i, uint32_t /*token*/, uint32_t row) {
      values[i] *= scale_out_of_f16(own.matrix.tops[row] & kTopMask);
    });
  }
  if constexpr (kAsF16)
    for_each([&](int i, uint32_t token, uint32_t /*row*/) { values[i] *= in.x.scales[token]; });
  if (in.bias != nullptr)
    for_each([&](int i, uint32_t /*token*/, uint32_t row) { values[i] += in.bias[row]; });
  if (in.addend.data != nullptr) {
    for_each([&](int i, uint32_t token, uint32_t row) {
      values[i] +=
          in.addend
              .data[size_t{smaller(token, own.rows - 1)} * in.addend.stride + smaller(row, in.width - 1)];
    });
  }
  // Unrolled, the rest would be most of the kernel's code. So the sums move up to meet a loop.
  constexpr int kAtOnce = kGroups < 2 ? 1 : 2;
  SNUG_UNROLL_BY(1)
  for (uint32_t group = 0; group < kGroups; group += kAtOnce) {
    activate_and_write<kAtOnce>(in, own, tile, first_group + group, values);
    SNUG_UNROLL
    for (int i = 0; i < 4 * (kGroups - kAtOnce); ++i) values[i] = values[i + 4 * kAtOnce];
  }
}

// A warp takes kTiles tiles by kGroups groups of 8 tokens, and keeps kAhead steps of weights in flight.
template <Form kForm, bool kAsF16, bool kIsSplit, int kTiles, int kGroups, int kAhead>
struct Product {
  static constexpr int kWarps = kIsSplit ? kMostSlices : 4;
  static constexpr int kQuads = kTiles * kGroups;
  // On a multiprocessor. For one group of tokens, a second keeps the memory busy while the first starts or
  // ends.
  static constexpr int kBlocksAtOnce = kQuads == 1 && kForm != Form::f32 ? 2 : 1;
  // One group's inputs are read a step ahead, where there are registers for them.
  static constexpr bool kReadsAhead = kGroups == 1 && kForm != Form::general;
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
      } else if constexpr (reads_packed(kForm) || kForm == Form::bf16) {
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

  // `first` is the lane's vector of the first step.
  SNUG_DEVICE static void load_inputs(const Target& staged, const Vector* first, uint32_t step, Inputs& x) {
    first += size_t{step} * 64;
    SNUG_UNROLL
    for (int i = 0; i < 2 * kPlanes; ++i)
      x[i / 2][i % 2] = first[i / 2 * (staged.plane_halves / 8) + i % 2 * 32];
  }

  // The kernel before has chosen it, so here not even the weights can be asked for sooner.
  SNUG_DEVICE static bool take_group(const ProductArguments& in, Assignment& own) {
    wait_for_previous_kernel();
    const RowGroup taken = in.groups[block_x()];
    if (taken.rows == 0) return false;
    const Matrix& planes = in.table[taken.matrix];
    own.matrix.high = planes.high;
    own.matrix.low = planes.low;
    own.matrix.extra = planes.extra;
    own.matrix.tops = planes.tops;
    own.matrix.fixes = planes.fixes;
    own.first_group = taken.first_row / 8;
    own.rows = taken.first_row + taken.rows;
    own.row_shift = taken.out_row - taken.first_row;
    own.column_shift = taken.matrix * in.out_columns_each;
    return true;
  }

  SNUG_DEVICE static void run(const ProductArguments& in) {
    let_next_kernel_start();
    Assignment own{in.matrix, block_x() * kGroups};
    const Matrix& matrix = own.matrix;
    if (in.groups != nullptr) {
      if (!take_group(in, own)) return;
    } else if (own.first_group > 0 && own.first_group * 8 >= *in.rows) {
      return;
    }
    const uint32_t group = own.first_group;
    const uint32_t warp = shuffle(warp_number(), 0);  // The compiler then knows that all lanes agree.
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
      if (reads_packed(kForm) || Weights::kIsScaled) tops[t].load(matrix, tile(t));
      if (kForm == Form::packed && first < end) fixes[t] = load_fix(matrix, tile(t), kIsSplit ? warp : 0);
    }
    if (in.groups == nullptr) {
      own.rows = *in.rows;
      wait_for_previous_kernel();
    }
    const uint32_t rows = own.rows;
    if (rows == 0) return;

    // A lane with no token reads the first's, which costs nothing.
    const bool is_token = kGroups > 1 || group * 8 + lane_number() / 4 < rows;
    const Vector* const inputs = static_cast<const Vector*>(in.x.data) + size_t{group} * in.x.stride * 64 +
                                 (is_token ? lane_number() : lane_number() % 4);
    Inputs next_x;
    if constexpr (kReadsAhead) load_inputs(in.x, inputs, smaller(first, end - 1), next_x);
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
          if constexpr (kReadsAhead) {
            SNUG_UNROLL
            for (int i = 0; i < 2 * kPlanes; ++i) x[0][i / 2][i % 2] = next_x[i / 2][i % 2];
            load_inputs(in.x, inputs, smaller(step + 1, end - 1), next_x);
          } else {
            SNUG_UNROLL
            for (int g = 0; g < kGroups; ++g) load_inputs(in.x, inputs, g * in.x.stride + step, x[g]);
          }
          SNUG_UNROLL
          for (int t = 0; t < kTiles; ++t) {
            Weights weights;
            weights.unpack(ring[d][t], tops[t], matrix);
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
      finish_tile<kForm, kAsF16, 1>(in, own, first_tile + warp / kGroups, group + warp % kGroups, total.of);
    } else {
      SNUG_UNROLL_BY(1)
      for (uint32_t t = 0; t < kTiles; ++t) {
        float totals[4 * kGroups];
        SNUG_UNROLL
        for (int i = 0; i < 4 * kGroups; ++i) totals[i] = part(warp, t * kGroups + i / 4).of[i % 4];
        finish_tile<kForm, kAsF16, kGroups>(in, own, first_tile + t, group, totals);
      }
    }
  }
};

template <typename Shape>
SNUG_KERNEL(Shape::kWarps * 32, Shape::kBlocksAtOnce)
product(SNUG_ARGUMENTS ProductArguments in) {
  Shape::run(in);
}

// kAhead is for packed and quantised weights. A step of the others takes more registers.
template <Form kForm, bool kAsF16, bool kIsSplit, int kTiles, int kGroups, int kAhead>
ProductKernel product_kernel() {
  constexpr int kOwnGroups = kForm == Form::f32 && kGroups > 4 ? 4 : kGroups;
  constexpr int kMostAhead = reads_packed(kForm) || is_coded(kForm) ? 4 : kForm == Form::f32 ? 2 / kTiles : 2;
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

#pragma once

#include "backend/cuda/kernels/experts.h"
#include "backend/cuda/kernels/simt.h"

// One row's choice of experts, by a whole block, as cpu/routing.h defines it.
namespace snug::cuda {

inline constexpr uint32_t kRoutingThreads = 256;

// In shared memory.
struct RoutingRoom {
  std::byte reduction[kReductionBytes];
  float merits[kMostExperts];
  float group_merits[kMostExperts / 2];
  RoutedPair pairs[kMostChosenExperts];
};

template <typename Visit>
SNUG_DEVICE void share_out(uint32_t count, const Visit& visit) {
  for (uint32_t index = thread_number(); index < count; index += kRoutingThreads) visit(index);
}

// Of a softmax, the numerator.
SNUG_DEVICE float weight_of(const Router& router, float score, float largest) {
  if (router.scoring == Router::Scoring::softmax) return expf(score - largest);
  if (router.scoring == Router::Scoring::logistic) return 1 / (1 + expf(-score));
  return sqrtf(score > 20 ? score : log1pf(expf(score)));
}

SNUG_DEVICE bool is_nan(float value) { return (bits_of(value) & 0x7fffffff) > 0x7f800000; }
SNUG_DEVICE float orderly(float merit) { return is_nan(merit) ? -INFINITY : merit; }

// How many are better. Ties go to the lower number, and a NaN is better than none.
SNUG_DEVICE uint32_t rank_among(const float* merits, uint32_t count, uint32_t own) {
  const float merit = merits[own];
  uint32_t rank = 0;
  SNUG_UNROLL_BY(16)
  for (uint32_t other = 0; other < count; ++other)
    rank += (other < own ? merits[other] >= merit : merits[other] > merit) ? 1 : 0;
  return rank;
}

// The merits of the experts outside the best groups become NaN.
SNUG_DEVICE void keep_best_groups(const Router& router, uint32_t experts, RoutingRoom& room) {
  const uint32_t size = experts / router.groups;
  share_out(router.groups, [&](uint32_t group) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (uint32_t expert = group * size; expert < (group + 1) * size; ++expert) {
      second = larger(second, smaller(best, room.merits[expert]));
      best = larger(best, room.merits[expert]);
    }
    room.group_merits[group] = orderly(best + second);
  });
  sync_block();
  share_out(experts, [&](uint32_t expert) {
    if (rank_among(room.group_merits, router.groups, expert / size) >= router.kept_groups)
      room.merits[expert] = NAN;
  });
  sync_block();
}

SNUG_DEVICE void pick_experts(const Routes& routes, const Router& router, const float* scores,
                              RoutingRoom& room) {
  share_out(routes.experts, [&](uint32_t expert) {
    const float bias = router.choice_bias != nullptr ? router.choice_bias[expert] : 0;
    room.merits[expert] =
        orderly(router.scoring == Router::Scoring::softmax ? scores[expert]
                                                           : weight_of(router, scores[expert], 0) + bias);
  });
  sync_block();
  if (router.kept_groups < router.groups) keep_best_groups(router, routes.experts, room);
  share_out(routes.experts, [&](uint32_t expert) {
    const uint32_t rank = rank_among(room.merits, routes.experts, expert);
    if (rank < routes.chosen && !is_nan(room.merits[expert])) room.pairs[rank].expert = expert;
  });
}

// Leaves the row's experts, best first, and their weights in `room.pairs`, for all threads to read.
SNUG_DEVICE void route(const Routes& routes, const Router& router, uint32_t row, RoutingRoom& room) {
  static_assert(kMostChosenExperts <= kRoutingThreads);
  const float* const scores = router.scores.data + size_t{row} * router.scores.stride;
  const uint32_t rank = thread_number();
  const bool has_rank = rank < routes.chosen;
  if (router.table == nullptr) {
    pick_experts(routes, router, scores, room);
  } else if (has_rank) {
    const size_t line = smaller(router.tokens[row], router.last_token);
    room.pairs[rank].expert = static_cast<uint32_t>(router.table[line * routes.chosen + rank]);
  }
  float largest = -INFINITY;
  share_out(routes.experts, [&](uint32_t expert) { largest = larger(largest, scores[expert]); });
  largest = across_block<kRoutingThreads>(largest, Highest());

  RoutedPair own{has_rank ? room.pairs[rank].expert : 0};
  if (has_rank) own.weight = room.pairs[rank].weight = weight_of(router, scores[own.expert], largest);
  float total = 1;
  if (router.normalises == 0 && router.scoring == Router::Scoring::softmax) {
    total = 0;
    share_out(routes.experts, [&](uint32_t expert) { total += weight_of(router, scores[expert], largest); });
    total = across_block<kRoutingThreads>(total, Sum());
  }
  sync_block();
  if (has_rank) {
    float chosen_total = 1e-20F;
    bool is_repeat = false;
    for (uint32_t other = 0; other < routes.chosen; ++other) {
      const RoutedPair pair = room.pairs[other];
      chosen_total += pair.weight;
      is_repeat = is_repeat || (pair.expert == own.expert && other < rank);
      if (pair.expert == own.expert && other > rank) own.weight += pair.weight;
    }
    own.weight = own.weight / (router.normalises != 0 ? chosen_total : total) * router.factor;
    if (router.scales != nullptr) own.weight *= router.scales[own.expert];
    if (is_repeat) own.expert = kNone;
  }
  sync_block();
  if (has_rank) room.pairs[rank] = own;
  sync_block();
}

}  // namespace snug::cuda

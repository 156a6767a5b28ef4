#pragma once

#include <cstdint>
#include <span>

#include "graph/mixture.h"

namespace snug::cpu {

struct ChosenExpert {
  static constexpr uint32_t kNone = UINT32_MAX;
  uint32_t expert;
  float weight;
};

// One row's choice, best first. `bias` may be null. Whatever the scores hold, no expert is chosen twice.
void choose_experts(const Routing& routing, std::span<const float> scores, const float* bias,
                    std::span<ChosenExpert> chosen);
// Refuses a token's row of Routing::table if it names an expert that is not there.
void check_listed_experts(const Weight& table, uint32_t token, std::span<const float> numbers,
                          size_t expert_count);
// Gives their weights to experts that are already chosen.
void weigh_experts(const Routing& routing, std::span<const float> scores, std::span<ChosenExpert> chosen);
// An expert that is listed again gets that weight too, and the repeat becomes kNone.
void merge_repeats(std::span<ChosenExpert> chosen);
// By Routing::scales, which may be null.
void scale_choices(const float* scales, std::span<ChosenExpert> chosen);

}  // namespace snug::cpu

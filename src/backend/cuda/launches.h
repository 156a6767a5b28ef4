#pragma once

#include "backend/cuda/residence.h"
#include "backend/cuda/script.h"
#include "backend/cuda/tuning.h"

namespace snug::cuda {

// The launches of one run, for any pass within `most`.
Script make_launches(const Residence& residence, const Tuning& tuning, const LoweredRun& run, RowLimits most);

// For the queries of the header at `pass`.
Launch sampling_launch(const Residence& residence, const SampleStep& step, const PassHeader* pass,
                       uint32_t most_queries);

}  // namespace snug::cuda

#pragma once

#include "engine/weights/weight_store.h"

namespace snug {

// Works out the gains and shifts of adapters' products, before anything is loaded. For DoRA, that reads each
// matrix that it changes.
void fill_adapter_vectors(const ModelDescription& model, WeightStore& weights, cpu::Device& device,
                          Reporter& reporter);

}  // namespace snug

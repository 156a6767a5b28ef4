#pragma once

#include "backend/cuda/courier.h"
#include "base/reporter.h"

namespace snug::cuda {

// Brings a GPU's weights from the checkpoint. The processor only copies; kernels lay them out. A matrix whose
// values pack badly is unpacked into spare room, which changes its form. With none left, this throws
// gpu::WiderThanPlanned. Returns whether any matrix now needs other launches.
bool load_weights(Device& device, Courier& courier, Residence& residence, WeightSource& source,
                  Reporter& reporter);

}  // namespace snug::cuda

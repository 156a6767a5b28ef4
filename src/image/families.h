#pragma once

#include "image/processor.h"

namespace snug {

// The one for the model's type. Refuses a type that has none.
std::unique_ptr<const ImageProcessor> make_processor(const ImageProcessor::Sources& sources);

}  // namespace snug

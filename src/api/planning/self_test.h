#pragma once

#include <string>

#include "backend/driver.h"

namespace snug {

// An emulated GPU would take many seconds over the deep one.
enum class SelfTest { shallow, deep };

// Runs small made-up models on one GPU with snug's own kernels, so that every family of them is used. Their
// answers must be the processor's, and have the same bits at every size of pass. Returns what went wrong, or
// nothing.
std::string run_self_test(const gpu::Driver& driver, const gpu::FoundGpu& gpu, SelfTest depth);

}  // namespace snug

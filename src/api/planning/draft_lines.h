#pragma once

#include <string>

#include "plan/speculation.h"

// How the start-up lines and `snug plan` describe a draft.
namespace snug {

// Of a plan whose method is `self`.
std::string describe_self_draft(const SpeculativePlan& planned);
// Empty unless a GPU runs the draft with snug's own kernels, whose rates are known well enough.
std::string describe_forecast(const SpeculativePlan& planned);

}  // namespace snug

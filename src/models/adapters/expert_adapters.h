#pragma once

#include "models/adapters/adapter_binder.h"

namespace snug {

// Gives the mixture what the adapters change in its experts, if anything.
void adapt_experts(ModelDescription& model, Mixture& mixture, std::span<AdapterBinder> binders);

}  // namespace snug

#pragma once

#include "api/model.h"
#include "engine/scheduling/job.h"

namespace snug {

// The request with all its defaults filled in, but for a grammar. Its prompt has been encoded and fits the
// context. The order borrows the model.
JobOrder make_order(Model& model, const Request& request, std::vector<TokenId> prompt);

}  // namespace snug

#pragma once

#include "api/model.h"
#include "engine/scheduling/job.h"

namespace snug {

// The request with all its defaults filled in, but for a grammar. Its prompt has been encoded and fits the
// context. The order borrows the model.
JobOrder make_order(Model& model, const Request& request, std::vector<TokenId> prompt);

// The first `answers` jobs get an answer each, from successive seeds or as a search's best. Any others are
// that search's further beams.
Jobs make_jobs(JobOrder order, uint32_t answers, const std::shared_ptr<void>& reservation = nullptr);

}  // namespace snug

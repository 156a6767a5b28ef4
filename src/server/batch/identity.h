#pragma once

#include <string>

#include "server/batch/batch.h"

namespace snug::server::batch {

// The model and every option that can change an answer, much as a command would give them. It is the same for
// any spelling of a path, and any budget. An output's ids are made of it, so its wording must not change.
std::string identity_of(const Order& order);

}  // namespace snug::server::batch

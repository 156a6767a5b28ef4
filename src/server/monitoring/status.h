#pragma once

#include "server/protocols/work.h"

namespace snug::server {

// What the page draws: each device's memory, the queue, and the counts that give the speed.
Json status_of(const Context& context);

}  // namespace snug::server

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "api/planning/sizing.h"
#include "server/http/listener.h"

namespace snug::server {

struct Settings {
  ModelOptions model{.concurrency = 16, .raises_concurrency = true};
  Endpoint endpoint;
  std::string api_key;      // Empty for none.
  std::string served_name;  // Empty for the model's own.
  std::string task;         // The Hugging Face toolkits'. Empty if the model is to decide.
  uint32_t most_waiting = 128;
  // TGI's limits, with its defaults.
  std::optional<uint32_t> most_input_tokens;
  uint32_t most_best_of = 2;
  uint32_t most_stops = 4;
  uint32_t most_top_tokens = 5;
};

}  // namespace snug::server

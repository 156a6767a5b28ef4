#pragma once

#include <optional>
#include <string>

#include "base/reporter.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"

// Looking at a model on the Hub without downloading it. Nothing here writes.
namespace snug::hub {

struct Preview {
  std::optional<Config> config;          // Empty where the weights are GGUF: ask HubModel.
  std::optional<Checkpoint> checkpoint;  // Only safetensors have their headers in one place.
  bool is_pickle = false;
  uint64_t largest_file_bytes = 0;
  bool has_adapter = false;  // With no config, that is all it has.
  bool has_modules = false;  // Those of sentence-transformers.
};

// The file or index of weights in the cache, if they are all there, beside a config. Asks nobody.
std::optional<std::string> find_cached_weights(const std::string& id);

// Fetches the config, the index and the tensors' headers. Offline, it gives a config from the cache, or
// refuses.
Preview preview_model(const std::string& id, Reporter& reporter, bool is_offline);

}  // namespace snug::hub

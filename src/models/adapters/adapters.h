#pragma once

#include <span>
#include <string>

#include "checkpoint/checkpoint.h"
#include "graph/description.h"
#include "models/adapters/adapter_config.h"

namespace snug {

// What the headers of a PEFT adapter say. No weight has been read.
struct AdapterFiles {
  std::string name;  // Empty for the model's own.
  AdapterConfig config;
  Checkpoint checkpoint;
};

// The base model, as adapters must know it.
struct AdapterBase {
  const Config& config;
  bool is_gguf = false;
  uint32_t file_count = 0;  // The adapters' files are numbered after its own, in order.
};

// Adds their weights, and an operation after each layer that any of them changes. Only the first may have no
// name, and is then adapter 0. The model has neither a draft nor narrowed weights yet. Refuses an adapter
// that does not fit it.
void add_adapters(ModelDescription& model, const AdapterBase& base, std::span<const AdapterFiles> adapters);

}  // namespace snug

#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/reporter.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"

namespace snug {

// Where a model is on this machine.
struct ModelLocation {
  std::string folder;   // With its config and tokenizer; or the first GGUF file, which holds them itself.
  std::string weights;  // The folder again, or the file that the user named.
  bool from_hub = false;
  bool is_gguf = false;
  std::string adapter;  // The folder of one that came with it, or that it is the base of. May be empty.

  [[nodiscard]] std::string config_path() const;
};

// What can be known of a model without reading a weight.
struct ModelHeaders {
  Config config;
  std::optional<Checkpoint> checkpoint;
};

// Only GGUF, whose config is made from its headers, has its checkpoint read at this point.
ModelHeaders read_config(const ModelLocation& location);

// Called with the bytes to come before any weights are downloaded. It may throw.
using BeforeDownload = std::function<void(const ModelHeaders& headers, uint64_t bytes)>;

// `name` is a folder, a file in one, or a Hub id; for an adapter, this finds its base. Weights are downloaded
// only if `before_download` is given.
ModelLocation locate_model(const std::string& name, Reporter& reporter,
                           const BeforeDownload& before_download);
// Fetches an adapter, named in the same ways, and returns its folder.
std::string locate_adapter(const std::string& name, Reporter& reporter);
// The name of the model that the adapter in this folder was trained on.
std::string base_of_adapter(const std::string& folder);

}  // namespace snug

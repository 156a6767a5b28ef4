#pragma once

#include <optional>
#include <string>

namespace snug::server {

struct ModelSource {
  std::string model;  // As `snug run` takes it.
  std::string name;   // For clients.
};

// What `named`, which may be empty, means in a container: SageMaker's folder, that of Inference Endpoints, a
// snapshot in NIM's cache, or itself. `root` is put before the usual folders.
ModelSource find_model_source(std::string named, const std::string& revision,
                              const std::optional<std::string>& nim_cache, const std::string& root);

}  // namespace snug::server

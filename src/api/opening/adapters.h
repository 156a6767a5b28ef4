#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/opening/locate.h"
#include "api/planning/sizing.h"
#include "models/adapters/adapters.h"

namespace snug {

inline constexpr size_t kMostAdapters = 256;

// PATH or NAME=PATH. `source` is the option or variable, for messages.
AdapterOption parse_adapter_option(std::string_view source, const std::string& text);

// Refuses a config that snug cannot follow.
AdapterConfig read_adapter_config(const std::string& folder);

// A model's adapters, whose files are on this machine. No weight has been read.
class OpenedAdapters {
 public:
  // Downloads them if need be. `own` is ModelLocation::adapter, whose place one without a name takes.
  OpenedAdapters(const std::vector<AdapterOption>& options, const std::string& own, Reporter& reporter);

  // Leaves out, with a warning, an optional one that does not fit. `files` are the model's, and gain theirs.
  void add_to(ModelDescription& model, const Config& config, bool is_gguf, std::vector<StampedPath>& files,
              Reporter& reporter);

  // By adapter. The first is empty if the model has none of its own.
  [[nodiscard]] std::vector<std::string> folders() const;
  [[nodiscard]] bool uses_hub() const { return uses_hub_; }
  [[nodiscard]] const std::vector<AdapterFiles>& files() const { return files_; }

 private:
  void open(const AdapterOption& option, Reporter& reporter);

  std::vector<AdapterOption> options_;  // With folders for paths.
  std::vector<AdapterFiles> files_;     // As those.
  bool uses_hub_ = false;
};

}  // namespace snug

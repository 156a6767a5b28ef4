#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "api/opening/draft_model.h"
#include "api/opening/generation_defaults.h"
#include "api/opening/locate.h"

namespace snug {

// A model whose files are on this machine and agree with its config. No weight has been read.
struct OpenedModel {
  // Called before weights are downloaded, with the model as far as its headers describe it.
  using OnDownload = std::function<void(const ModelDescription& model, uint64_t bytes)>;

  // Downloads it if need be, and its draft. Corrects or refuses the options that do not suit it.
  OpenedModel(ModelOptions& options, Reporter& reporter, const OnDownload& on_download);
  // The same, once its files are here.
  OpenedModel(ModelLocation place, ModelOptions& options, Reporter& reporter);

  ModelLocation location;
  ModelDescription description;
  std::vector<StampedPath> files;
  std::optional<GenerationDefaults> defaults;  // Always there.
  std::optional<DraftModel> draft;
  std::vector<std::string>
      adapter_folders;  // By adapter. The first is empty if the model has none of its own.
};

}  // namespace snug

#pragma once

#include <string>
#include <vector>

#include "api/planning/sizing.h"
#include "base/file.h"
#include "base/reporter.h"

namespace snug {

// The model that --draft names.
struct DraftModel {
  ModelDescription description;
  std::vector<StampedPath> files;
  bool is_from_hub = false;
  bool was_downloaded = false;
};

// Whether --draft is to be used. Warns of whatever speculation was asked for in vain.
bool wants_draft(const ModelOptions& options, const ModelDescription& model, Reporter& reporter);

// Refuses a draft that cannot guess for the model.
void check_draft(const std::string& name, const ModelDescription& draft, const ModelDescription& model);

// Downloads it if need be, once it has passed that check.
DraftModel open_draft(const std::string& name, const ModelDescription& model, Reporter& reporter);

}  // namespace snug

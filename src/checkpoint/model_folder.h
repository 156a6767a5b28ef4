#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/file_tree.h"

// Finding the model in what a user points at.
namespace snug {

// `top` itself if it holds any part of a model; else the one folder just below it that does, through any that
// only wrap it, or a Hub cache's current snapshot; else `top` after all. Refuses several.
std::string find_model_folder(FileTree& tree, const std::string& top);

// The same for a folder in an archive, where all is searched, and finding no model is refused.
std::string require_model_folder(FileTree& tree, const std::string& top);

// The archive that a folder holds in place of a model.
std::optional<std::string> find_archive(FileTree& tree, const std::string& folder);

// The config, tokenizer and template files in a model's folder, relative to it. Refuses a broken link among
// them, which would otherwise pass for an optional file that is absent.
std::vector<std::string> find_settings_files(FileTree& tree, const std::string& folder);

// Whether SageMaker's code/ is in `folder`, or beside one of the folders between it and `top`.
bool has_code_folder(FileTree& tree, const std::string& top, const std::string& folder);

// Refuses a folder whose only weights are another framework's.
void refuse_other_weights(FileTree& tree, const std::string& folder);

// The folder itself or its adapter/, whichever has a PEFT adapter's config. Empty if neither has.
std::string find_adapter(FileTree& tree, const std::string& folder);
// Whether the folder has an adapter and no other weights. Refuses one that lacks its config.
bool is_only_adapter(FileTree& tree, const std::string& folder);
// The file of weights in an adapter's folder. Refuses if there is none.
std::string find_adapter_weights(FileTree& tree, const std::string& folder);

}  // namespace snug

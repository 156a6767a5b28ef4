#pragma once

#include <functional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/file_tree.h"

// The steps of a sentence-transformers model, which its modules.json lists.
namespace snug {

struct Module {
  std::string kind;    // Its class without the package, such as "Pooling". Another package's keeps it.
  std::string folder;  // Inside the model's. Empty for that itself.

  [[nodiscard]] bool has_weights() const { return kind == "Dense" || kind == "LayerNorm"; }
};

// Empty if the folder has no such file.
std::vector<Module> read_modules(FileTree& tree, const std::string& folder);

// The names of the files that these need, of those that exist.
std::vector<std::string> choose_module_files(const std::vector<Module>& modules,
                                             const std::function<bool(const std::string&)>& exists);

// Adds the tensors of the modules that have any, each named FOLDER/NAME.
void add_module_weights(const std::string& folder, Checkpoint& checkpoint);

}  // namespace snug

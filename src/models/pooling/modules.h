#pragma once

#include <string>
#include <vector>

#include "checkpoint/modules.h"
#include "models/pooling/head.h"

// What sentence-transformers' files say. `folder` is the model's.
namespace snug {

// An empty one if there is no such file.
Config read_config_if_present(const std::string& folder, const std::string& name);

// Refuses modules that snug lacks, and any order but the usual one.
void check_modules(const std::string& folder, const std::vector<Module>& modules);

// From the tokenizer's settings and, if there are modules, from sentence-transformers' own.
TextRules read_text_rules(const Config& config, const std::vector<Module>& modules, bool is_classifier);

// Adds the modules that follow the transformer.
void add_modules(const std::string& folder, const std::vector<Module>& modules, PoolingHead& head,
                 Pooling& pooling);

}  // namespace snug

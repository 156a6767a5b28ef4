#pragma once

#include <memory>
#include <vector>

#include "api/planning/sizing.h"
#include "api/requests/prompt_encoder.h"

namespace snug {

// By adapter. Null where the model's own encoder serves. Adapters whose tokenizers and templates are the same
// files share one.
using AdapterEncoders = std::vector<std::shared_ptr<PromptEncoder>>;

// `folders` are as OpenedModel::adapter_folders.
AdapterEncoders make_adapter_encoders(const std::string& model_folder,
                                      const std::vector<std::string>& folders, const ModelOptions& options);

// Adds what they take in a server to what the model's own tokenizer does.
TokenizerMemory with_adapter_encoders(TokenizerMemory own, const AdapterEncoders& encoders,
                                      uint32_t vocabulary_size);

}  // namespace snug

#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

// Which of a repository's files a model needs.
namespace snug::hub {

// Where PEFT and trainers leave an adapter among a model's files.
inline constexpr std::array kAdapterConfigs = {"adapter_config.json", "adapter/adapter_config.json"};
// Beside that, best first.
inline constexpr std::array kAdapterWeights = {"adapter_model.safetensors", "adapter_model.bin"};

// Everything but weights and their index. `names` are the files known so far, and `exists` has the last
// word; it is asked as little as possible, as each question may cost a request.
std::vector<std::string> choose_small_files(const std::vector<std::string>& names,
                                            const std::function<bool(const std::string&)>& exists);

inline constexpr std::string_view kWeightsKey = "transformers_weights";
// The weights file or index that a config.json names under that key, or empty. Then no other will do.
std::string named_weights(const Config& config);

// The files that could hold or index the weights, best first. They need not exist.
std::vector<std::string> weight_candidates(const std::vector<std::string>& names,
                                           const std::string& named = "");

// As parse_shard_names(), but only names that are safe to make files of.
std::vector<std::string> parse_safe_shard_names(std::string_view index_text, std::string_view source);
std::vector<std::string> read_shard_names(const std::string& index_path);

}  // namespace snug::hub

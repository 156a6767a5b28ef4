#pragma once

#include <string>
#include <vector>

#include "api/planning/sizing.h"

// How the servers that snug replaces are told their adapters. `source` is the flag or variable, for messages.
namespace snug::server {

// Between the values of a flag that takes several. No argument can hold it.
inline constexpr char kValueSeparator = '\0';

// vLLM's, a value for each: NAME=PATH, or JSON with a name and a path.
std::vector<AdapterOption> read_vllm_adapters(const std::string& source, const std::string& values);
// TGI's, apart by commas: ID, ID@REVISION or NAME=PATH.
std::vector<AdapterOption> read_tgi_adapters(const std::string& source, const std::string& list);
// NIM's: a folder with one for each, under its name. It may hold other models' adapters too.
std::vector<AdapterOption> find_nim_adapters(const std::string& source, const std::string& folder);

}  // namespace snug::server

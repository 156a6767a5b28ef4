#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/reporter.h"
#include "server/settings.h"

// The launcher flags and environment variables of the containers that snug replaces, and where they keep a
// model.
namespace snug::server {

// Empty only for a variable that is unset.
using Environment = std::function<std::optional<std::string>(const std::string& name)>;
// By the flag's name without its dashes. MODEL is "model".
using Flags = std::map<std::string, std::string>;

// All that apply_deployment() knows, snug's own names for the server's settings among them.
std::vector<std::string> deployment_flags();
// Whether it takes no value.
bool is_switch(std::string_view flag);

// A flag beats a variable. Says what becomes of each setting, and refuses one that would change the answers.
// `root` is put before the usual folders, for tests.
void apply_deployment(const Flags& flags, const Environment& variables, Settings& settings,
                      Reporter& reporter, const std::string& root = "");

}  // namespace snug::server

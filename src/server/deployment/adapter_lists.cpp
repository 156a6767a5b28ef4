#include "server/deployment/adapter_lists.h"

#include "api/opening/adapters.h"
#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/model_path.h"

namespace snug::server {

std::vector<AdapterOption> read_vllm_adapters(const std::string& source, const std::string& values) {
  std::vector<AdapterOption> adapters;
  for (const std::string_view value : split(values, kValueSeparator)) {
    if (trim(value).empty()) continue;
    AdapterOption& adapter = adapters.emplace_back();
    if (trim(value).starts_with('{')) {
      const Config module(Json::parse(value, source), source);
      adapter = {module.text("name", ""), module.text("path", "")};
    } else {
      adapter = parse_adapter_option(source, std::string(value));
    }
    if (adapter.name.empty() || adapter.path.empty())
      refuse("{}: '{}' is not valid. Give NAME=PATH, or JSON with a name and a path.", source,
             printable(value));
  }
  return adapters;
}

std::vector<AdapterOption> read_tgi_adapters(const std::string& source, const std::string& list) {
  std::vector<AdapterOption> adapters;
  for (const std::string_view item : split(list, ',')) {
    if (trim(item).empty()) continue;
    AdapterOption& adapter = adapters.emplace_back(parse_adapter_option(source, std::string(trim(item))));
    if (adapter.name.empty()) adapter.name = adapter.path.substr(0, adapter.path.find('@'));
  }
  return adapters;
}

std::vector<AdapterOption> find_nim_adapters(const std::string& source, const std::string& folder) {
  if (!model_path::is_folder(folder))
    refuse("{}: '{}' is not a folder. Give one that holds a folder for each adapter.", source,
           printable(folder));
  std::vector<AdapterOption> adapters;
  for (const std::string& name : model_path::list_folder(folder)) {
    const std::string path = join_path(folder, name);
    if (!name.starts_with('.') && name != "lost+found" && model_path::is_folder(path))
      adapters.push_back({name, path, true});
  }
  return adapters;
}

}  // namespace snug::server

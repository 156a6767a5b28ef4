// pull, list and rm.

#include <algorithm>

#include "base/string_util.h"
#include "checkpoint/archive/unpack.h"
#include "checkpoint/cache_room.h"
#include "checkpoint/hub/inventory.h"
#include "checkpoint/hub/settings.h"
#include "cli/commands.h"

namespace snug::cli {
namespace {

struct Row {
  std::string name;
  uint64_t bytes = 0;
  std::string remark;
  std::vector<std::pair<std::string, uint64_t>> gguf_bytes;
};

Row row_of(const hub::CachedModel& model) {
  std::vector<std::string> remarks;
  if (model.revisions != std::vector<std::string>{"main"}) {
    for (const std::string& revision : model.revisions) remarks.push_back("@" + revision);
  }
  if (model.unfinished_bytes > 0)
    remarks.push_back(format_byte_size(model.unfinished_bytes) + " of an unfinished download");
  return {model.repository, model.bytes, join(remarks, ", "), model.gguf_bytes};
}

// The largest first.
std::string table_of(std::vector<Row> rows, const std::string& folder) {
  if (rows.empty()) return fmt::format("No models in {}\n", folder);
  std::ranges::stable_sort(rows, std::greater(), &Row::bytes);
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("{:>10}  {}{}\n", format_byte_size(row.bytes), row.name,
                        row.remark.empty() ? "" : "  (" + row.remark + ")");
    for (const auto& [tag, bytes] : row.gguf_bytes)
      text += fmt::format("{:>22}  {}:{}\n", format_byte_size(bytes), row.name, tag);
  }
  const uint64_t free_bytes = find_cache_room(folder).free_bytes;
  return fmt::format("In {}{}:\n{}", folder,
                     free_bytes == UINT64_MAX ? "" : ", with " + format_byte_size(free_bytes) + " free",
                     text);
}

Json report_of(const hub::CachedModel& model) {
  Json::Object gguf_bytes(model.gguf_bytes.begin(), model.gguf_bytes.end());
  return Json::Object{{"name", model.repository},
                      {"folder", model.folder},
                      {"bytes", model.bytes},
                      {"unfinished_bytes", model.unfinished_bytes},
                      {"revisions", Json::Array(model.revisions.begin(), model.revisions.end())},
                      {"gguf_bytes", std::move(gguf_bytes)}};
}

uint64_t remove_model(const std::string& name) {
  for (const UnpackedModel& model : list_unpacked_models(find_cache_folder())) {
    if (model.name != name) continue;
    remove_unpacked_model(model);
    return model.bytes;
  }
  std::optional<hub::ModelId> id = hub::parse_model_id(name);
  if (!id)
    refuse("'{}' is no name that 'snug list' shows. snug removes only what is in its caches.",
           printable(name));
  if (name.find('@') == std::string::npos) id->revision.clear();
  return hub::remove_cached_model(hub::read_settings().cache_folder, *id);
}

}  // namespace

void execute(const PullCommand& command, Terminal& terminal) {
  ModelOptions options{.model = command.model};
  const OpenedModel opened(options, terminal, [&](const ModelDescription& /*model*/, uint64_t bytes) {
    terminal.note(fmt::format("{}: downloading {}", command.model, format_byte_size(bytes)));
  });
  if (terminal.wants_json) return Terminal::print_json({{"path", opened.location.folder}});
  Terminal::print_report(opened.location.folder + "\n");
}

void execute(const ListCommand& /*command*/, Terminal& terminal) {
  const std::string hub_folder = hub::read_settings().cache_folder;
  const std::vector<hub::CachedModel> models = hub::list_cached_models(hub_folder);
  const std::vector<UnpackedModel> unpacked = list_unpacked_models(find_cache_folder());
  if (terminal.wants_json) {
    Json::Array reports;
    Json::Array unpacked_reports;
    std::ranges::transform(models, std::back_inserter(reports), report_of);
    for (const auto& [name, folder, bytes] : unpacked)
      unpacked_reports.emplace_back(Json::Object{{"name", name}, {"folder", folder}, {"bytes", bytes}});
    return Terminal::print_json({{"models", std::move(reports)}, {"unpacked", std::move(unpacked_reports)}});
  }
  std::vector<Row> rows;
  std::ranges::transform(models, std::back_inserter(rows), row_of);
  std::string text = table_of(std::exchange(rows, {}), hub_folder);
  for (const UnpackedModel& model : unpacked)
    rows.push_back({model.name, model.bytes, "an unpacked archive"});
  if (!rows.empty()) text += "\n" + table_of(std::move(rows), find_cache_folder());
  Terminal::print_report(text);
}

void execute(const RemoveCommand& command, Terminal& terminal) {
  uint64_t freed_bytes = 0;
  for (const std::string& name : command.models) {
    const uint64_t bytes = remove_model(name);
    terminal.note(fmt::format("removed {}, which frees {}", name, format_byte_size(bytes)));
    freed_bytes += bytes;
  }
  if (terminal.wants_json) Terminal::print_json({{"freed_bytes", freed_bytes}});
}

}  // namespace snug::cli

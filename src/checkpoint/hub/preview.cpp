#include "checkpoint/hub/preview.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "checkpoint/file_format.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/remote_stream.h"
#include "checkpoint/hub/selection.h"
#include "checkpoint/reading_room.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/shard_index.h"

namespace snug::hub {
namespace {

constexpr size_t kConnections = 8;

std::string fetch_text(const RemoteFile& file, uint64_t most_bytes, Client& client, Reporter& reporter) {
  if (file.size_bytes > most_bytes)
    refuse("{}: it has {}, above the limit of {}. Check that this is the right model.", printable(file.name),
           format_byte_size(file.size_bytes), format_byte_size(most_bytes));
  ask_room_for_json(file.size_bytes, printable(file.name));
  return decode_text(RemoteStream(file, client, reporter).read(file.size_bytes), file.name);
}

Json fetch_settings(const RemoteFile& file, Client& client, Reporter& reporter) {
  return parse_model_settings(fetch_text(file, kMostPlannedSettingsBytes, client, reporter), file.name);
}

std::vector<std::string> fetch_shard_names(const RemoteFile& index, Client& client, Reporter& reporter) {
  return parse_safe_shard_names(fetch_text(index, kMostIndexBytes, client, reporter), printable(index.name));
}

// A large model has over a hundred shards, and each costs two round trips.
void fetch_headers(const ModelId& id, const Settings& settings, const std::string& commit,
                   const std::vector<std::string>& shards, Preview& preview) {
  Checkpoint& checkpoint = preview.checkpoint.emplace();
  for (const std::string& shard : shards)
    checkpoint.files.push_back(fmt::format("{}:{}", id.repository, printable(shard)));
  checkpoint.source = id.repository;
  std::atomic<uint32_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto work = [&] {
    Reporter silent;
    Client client(id, settings, silent);
    try {
      for (uint32_t shard = next++; shard < shards.size(); shard = next++) {
        const std::optional<RemoteFile> file = client.describe(commit, shards[shard]);
        if (!file)
          refuse("{}: the index names it, but the repository lacks it. Choose another revision.",
                 checkpoint.files[shard]);
        RemoteStream stream(*file, client, silent);
        const SafetensorsFile whole{checkpoint.files[shard], file->size_bytes};
        const std::string header = read_safetensors_header(whole, stream);
        const std::lock_guard lock(mutex);
        add_safetensors(whole, header, shard, checkpoint);
        preview.largest_file_bytes = std::max(preview.largest_file_bytes, file->size_bytes);
      }
    } catch (...) {
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
      next = static_cast<uint32_t>(shards.size());
    }
  };
  std::vector<std::jthread> threads;
  while (threads.size() < std::min(kConnections, shards.size())) threads.emplace_back(work);
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

Preview fetch_preview(const ModelId& id, const Settings& settings, Reporter& reporter, bool in_a_hurry) {
  Client client(id, settings, reporter);
  const Revision revision = client.resolve(in_a_hurry);
  const std::vector<std::string> names = revision.names.value_or(std::vector<std::string>());
  const auto find = [&](const std::string& name) {
    return revision.names && !std::ranges::binary_search(names, name)
               ? std::nullopt
               : client.describe(revision.commit, name);
  };
  const std::optional<RemoteFile> config = find("config.json");
  Json values = config ? fetch_settings(*config, client, reporter) : Json();
  const std::string config_path = id.repository + "/config.json";
  std::optional<RemoteFile> weights;
  for (const std::string& name : weight_candidates(names, named_weights({values, config_path}))) {
    if (!weights && config) weights = find(name);
  }
  if (!weights &&
      std::ranges::any_of(names, [](const std::string& name) { return is_gguf_name(name_of(name)); }))
    return {};
  const bool has_adapter = std::ranges::find_first_of(names, kAdapterConfigs) != names.end();
  if (has_adapter && !weights) return {.has_adapter = true};
  if (!config)
    refuse("{}: this repository has no config.json. Choose a model in the transformers format.",
           id.repository);

  if (!values.is_object())
    refuse("{}: its config.json should hold a JSON object. Choose another revision.", id.repository);
  for (const char* const name : {"quantize_config.json", "hf_quant_config.json"}) {
    if (!values["quantization_config"].is_null()) break;
    if (const std::optional<RemoteFile> beside = find(name)) {
      Json::Object members = values.object();
      members.emplace_back("quantization_config", fetch_settings(*beside, client, reporter));
      values = std::move(members);
    }
  }
  Preview preview{Config(std::move(values), config_path)};
  preview.has_adapter = has_adapter;
  preview.has_modules = find("modules.json").has_value();
  if (!weights) return preview;
  preview.is_pickle = weights->name.find(".safetensors") == std::string::npos;
  if (!is_index_name(weights->name)) preview.largest_file_bytes = weights->size_bytes;
  if (preview.is_pickle) return preview;
  fetch_headers(id, settings, revision.commit,
                is_index_name(weights->name) ? fetch_shard_names(*weights, client, reporter)
                                             : std::vector{weights->name},
                preview);
  return preview;
}

// Empty if there is none.
std::string cached_folder(const ModelId& id, const Settings& settings, const char* config = "config.json") {
  const Cache cache(settings.cache_folder, id.repository);
  const std::optional<std::string> commit = cache.find_commit(id.revision);
  return commit && is_file(cache.snapshot_path(*commit, config)) ? cache.snapshot_folder(*commit) : "";
}

}  // namespace

std::optional<std::string> find_cached_weights(const std::string& id) {
  const std::optional<ModelId> parsed = parse_model_id(id);
  const std::string folder = parsed && parsed->tag.empty() ? cached_folder(*parsed, read_settings()) : "";
  if (folder.empty()) return std::nullopt;
  const auto is_there = [&](const std::string& name) { return is_file(join_path(folder, name)); };
  for (const std::string& name : weight_candidates(
           list_folder(folder), named_weights(Config::read(join_path(folder, "config.json"))))) {
    if (is_there(name) &&
        (!is_index_name(name) || std::ranges::all_of(read_shard_names(join_path(folder, name)), is_there)))
      return join_path(folder, name);
  }
  return std::nullopt;
}

Preview preview_model(const std::string& id, Reporter& reporter, bool is_offline) {
  const std::optional<ModelId> parsed = parse_model_id(id);
  if (!parsed) refuse("'{}' is not a Hub id. Write it as owner/name.", printable(id));
  const Settings settings = read_settings();
  const std::string folder = cached_folder(*parsed, settings);
  if (!parsed->tag.empty() && !is_offline) return {};
  if (!is_offline && settings.offline_variable.empty()) {
    try {
      return fetch_preview(*parsed, settings, reporter, !folder.empty());
    } catch (const Error& error) {
      if (folder.empty()) throw;
      reporter.warn(fmt::format("using the config in the cache. {}", error.what()));
    }
  }
  if (!is_offline && folder.empty() && !cached_folder(*parsed, settings, kAdapterConfigs[0]).empty())
    return {.has_adapter = true};
  if (folder.empty() || !parsed->tag.empty()) {
    refuse(
        "{}: its shape is neither built in nor in the cache, and the Hub may not be asked ({}). Give its "
        "config.json instead.",
        printable(id), is_offline ? "--offline" : settings.offline_variable);
  }
  return {Config::read(join_path(folder, "config.json"))};
}

}  // namespace snug::hub

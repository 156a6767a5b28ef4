#include "checkpoint/hub/hub_model.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/file_format.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/gguf_preview.h"
#include "checkpoint/hub/selection.h"
#include "checkpoint/modules.h"

namespace snug {
namespace hub {
namespace {

constexpr uint64_t kMostSmallFileBytes = 256 * kMiB;

struct Weights {
  std::string entry;  // The single file, or the index.
  std::vector<std::string> files;
};

ModelId parse_or_refuse(std::string_view text) {
  std::optional<ModelId> id = parse_model_id(text);
  if (!id)
    refuse("'{}' is not a Hub id. Write it as owner/name, owner/name@revision or owner/name:Q4_K_M.",
           printable(text));
  return *id;
}

std::string summarise(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    if (shown.size() < kMostShown) shown.push_back(printable(name));
  }
  if (names.size() > kMostShown) shown.push_back(fmt::format("and {} more", names.size() - kMostShown));
  return shown.empty() ? "nothing" : join(shown, ", ");
}

}  // namespace

// Decides which commit and which files to use, from what the Hub and the cache each have.
class Snapshot {
 public:
  Snapshot(std::string_view id, Reporter& reporter)
      : id_(parse_or_refuse(id)),
        settings_(read_settings()),
        reporter_(reporter),
        cache_(settings_.cache_folder, id_.repository),
        client_(id_, settings_, reporter),
        preview_(
            id_.repository, [this](const std::string& name) { return describe(name); }, client_, reporter) {
    const std::optional<std::string> cached_commit = cache_.find_commit(id_.revision);
    if (cached_commit) pin({*cached_commit});
    if (settings_.offline_variable.empty()) {
      follow_hub(cached_commit);
    } else if (!cached_commit) {
      refuse(
          "{}: not in the cache ({}), and no local file or folder has that name. Check the spelling, or "
          "unset {} to leave offline mode and download it.",
          printable(id), settings_.cache_folder, settings_.offline_variable);
    }
    if (is_complete()) client_.disconnect();
    if (weights_ && is_gguf() && id_.tag.empty()) note_default();
  }

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::string weights_path() const {
    return weights_ ? join_path(folder_, weights_->entry) : "";
  }

  uint64_t missing_weight_bytes() {
    std::map<std::string, uint64_t> bytes_by_etag;  // Equal shards share a blob.
    for (const std::string& name : missing_weights()) {
      const RemoteFile& file = describe(name);
      bytes_by_etag[file.etag] = cache_.missing_bytes(file);
    }
    uint64_t bytes = 0;
    for (const auto& blob : bytes_by_etag) bytes += blob.second;
    return bytes;
  }

  // With a tag, or where GGUF files are the only weights.
  [[nodiscard]] bool is_gguf() const {
    if (!id_.tag.empty()) return true;
    const std::vector<std::string> names = known_names();
    const auto is_listed = [&](const std::string& name) { return std::ranges::binary_search(names, name); };
    return std::ranges::any_of(names, [](const std::string& name) { return is_gguf_name(name_of(name)); }) &&
           !(is_listed("config.json") && std::ranges::any_of(weight_candidates(names), is_listed));
  }

  [[nodiscard]] bool has_adapter_beside_gguf() const {
    const std::vector<std::string> names = known_names();
    return id_.tag.empty() && std::ranges::find_first_of(names, kAdapterConfigs) != names.end();
  }

  Checkpoint preview_gguf() {
    if (!weights_) throw_no_weights();
    return preview_.read(weights_->files);
  }

  void check_encodings(const Checkpoint& checkpoint) {
    std::vector<GgufVariant> others = list_gguf_variants(known_names());
    std::erase_if(others, [&](const GgufVariant& variant) {
      return variant.parts == weights_->files ||
             !std::ranges::all_of(variant.parts, [&](const std::string& part) { return exists(part); });
    });
    preview_.check_encodings(checkpoint, std::move(others));
  }

  void fetch_adapter() {
    if (weights_) weights_->files = {weights_->files.back()};
    fetch_weights(false);
  }

  void fetch_weights(bool first_only) {
    if (!weights_) throw_no_weights();
    if (first_only) weights_->files.resize(1);
    cache_.check_room_for(missing_weight_bytes(), reporter_);
    for (const std::string& name : missing_weights()) download(describe(name), client_, cache_, reporter_);
    if (is_online()) cache_.remember_commit(id_.revision, revision_.commit);
    client_.disconnect();
  }

 private:
  void note_default() {
    const std::vector<GgufVariant> variants = list_gguf_variants(known_names());
    reporter_.note(fmt::format(
        "{}: using {}.{}", id_.repository, printable(weights_->entry),
        variants.size() > 1 ? " To choose, add ':' and one of " + list_tags(variants) + "." : ""));
  }

  std::optional<Weights> find_gguf_weights(const std::function<bool(const std::string&)>& is_available) {
    const std::vector<GgufVariant> variants = list_gguf_variants(known_names());
    const std::vector<GgufVariant> matches = match_gguf_variants(variants, id_.tag);
    if (variants.empty()) {
      weights_fault_ = fmt::format(
          "{}: ':{}' chooses a GGUF file, but {}. Leave that out, or name a repository of GGUF files.",
          id_.repository, printable(id_.tag),
          revision_.names ? "this repository has none" : "the server lists no files");
    } else if (matches.size() != 1) {
      const std::string what =
          id_.tag.empty() ? "could be meant" : fmt::format("matches '{}'", printable(id_.tag));
      weights_fault_ = fmt::format("{0}: {1} GGUF file {2}. Write {0}: and one of {3}.", id_.repository,
                                   matches.empty() ? "no" : "more than one", what,
                                   list_tags(matches.empty() ? variants : matches));
    } else {
      const std::vector<std::string>& parts = matches[0].parts;
      const auto absent = std::ranges::find_if_not(parts, is_available);
      if (absent == parts.end()) return Weights{parts[0], parts};
      weights_fault_ =
          fmt::format("{}: the part {} is missing from the repository. Choose another file or revision.",
                      id_.repository, printable(*absent));
    }
    return std::nullopt;
  }

  // Moves to the commit that the Hub names, and back to the cached one if that goes wrong.
  void follow_hub(const std::optional<std::string>& cached_commit) {
    const bool had_weights = weights_.has_value();
    bool is_resolved = false;
    try {
      pin(client_.resolve(had_weights));
      is_resolved = true;
      if (!is_gguf()) {
        fetch_small_files();
        choose_cached_weights();  // The config, which may be new here, has a say.
      }
      if (!weights_) choose_remote_weights();
      // A branch keeps its old commit, which works offline, until the new one does too.
      if (!had_weights || is_complete()) cache_.remember_commit(id_.revision, revision_.commit);
    } catch (const Error& error) {
      if (!cached_commit || (is_resolved && !had_weights)) throw;
      reporter_.warn(
          fmt::format("Using the cached copy, which could not be brought up to date. {}", error.what()));
      hub_error_ = error;
      pin({*cached_commit});
    }
  }

  void pin(Revision revision) {
    revision_ = std::move(revision);
    folder_ = cache_.snapshot_folder(revision_.commit);
    choose_cached_weights();
  }

  void choose_cached_weights() {
    weights_ = find_weights([&](const std::string& name) { return is_cached(name); });
  }

  void fetch_small_files() {
    const std::vector<std::string> names =
        choose_small_files(known_names(), [&](const std::string& name) { return exists(name); });
    if (names.empty()) {
      refuse(
          "{}: this repository has no config.json or tokenizer; it holds {}. Choose a model in the "
          "transformers format.",
          id_.repository, summarise(known_names()));
    }
    for (const std::string& name : names) fetch_small_file(name);
    FileTree tree;
    for (const std::string& name : choose_module_files(read_modules(tree, folder_),
                                                       [&](const std::string& one) { return exists(one); }))
      fetch_small_file(name);
  }

  void fetch_small_file(const std::string& name) {
    if (is_cached(name)) return;
    const RemoteFile& file = describe(name);
    if (file.size_bytes > kMostSmallFileBytes) {
      refuse("{}: {} has {}, above the limit of {} for such a file. Check that this is the right model.",
             id_.repository, printable(name), format_byte_size(file.size_bytes),
             format_byte_size(kMostSmallFileBytes));
    }
    download(file, client_, cache_, reporter_);
  }

  void choose_remote_weights() {
    weights_ = find_weights([&](const std::string& name) {
      if (!exists(name)) return false;
      if (is_index_name(name)) fetch_small_file(name);
      return true;
    });
  }

  // The best weights whose files are all available. If there are none, `weights_fault_` may say why.
  std::optional<Weights> find_weights(const std::function<bool(const std::string&)>& is_available) {
    weights_fault_.clear();
    if (is_gguf()) return find_gguf_weights(is_available);
    std::optional<Weights> weights = find_model_weights(is_available);
    const auto* const config =
        std::ranges::find_if(kAdapterConfigs, [&](const char* name) { return is_cached(name); });
    if (config == kAdapterConfigs.end()) return weights;
    const std::vector<std::string> names = known_names();
    const std::vector<std::string> candidates = weight_candidates(names);
    if (!weights && std::ranges::find_first_of(names, candidates) != names.end()) return std::nullopt;
    // An adapter's file comes with the model's, or is all there is.
    for (const char* const name : kAdapterWeights) {
      const std::string file = std::string(config == kAdapterConfigs.begin() ? "" : "adapter/") + name;
      if (!is_available(file)) continue;
      if (!weights) weights = Weights{file};
      weights->files.push_back(file);
      return weights;
    }
    weights_fault_ =
        fmt::format("{}: it holds {}, but not that adapter's weights. Choose another revision or model.",
                    id_.repository, *config);
    return std::nullopt;
  }

  std::optional<Weights> find_model_weights(const std::function<bool(const std::string&)>& is_available) {
    std::string named;
    try {
      if (is_cached("config.json")) named = named_weights(Config::read(join_path(folder_, "config.json")));
    } catch (const Error& error) {
      weights_fault_ = error.what();  // A later commit may mend it.
      return std::nullopt;
    }
    if (!named.empty()) {
      weights_fault_ = fmt::format(
          "{}: its config.json names the weights {}, which the repository lacks. Choose another revision or "
          "model.",
          id_.repository, printable(named));
    }
    for (const std::string& entry : weight_candidates(known_names(), named)) {
      if (!is_available(entry)) continue;
      if (!is_index_name(entry)) return Weights{entry, {entry}};
      std::vector<std::string> shards;
      try {
        shards = read_shard_names(join_path(folder_, entry));
      } catch (const Error& error) {
        weights_fault_ = error.what();
        continue;
      }
      const auto absent = std::find_if_not(shards.begin(), shards.end(), is_available);
      if (absent == shards.end()) return Weights{entry, std::move(shards)};
      weights_fault_ =
          fmt::format("{}: {} names {}, which the repository lacks. Choose another revision or model.",
                      id_.repository, entry, printable(*absent));
    }
    return std::nullopt;
  }

  [[noreturn]] void throw_no_weights() const {
    if (hub_error_) throw Error(*hub_error_);
    if (!is_online()) {
      refuse(
          "{}: the weights are not all in the cache; {} holds {}. Unset {} to leave offline mode and "
          "download the rest.",
          id_.repository, folder_, summarise(known_names()), settings_.offline_variable);
    }
    if (!weights_fault_.empty()) refuse("{}", weights_fault_);
    refuse(
        "{}: this repository has no weights in safetensors, GGUF or PyTorch form; it holds {}. Choose a "
        "repository or revision that has them.",
        id_.repository, summarise(known_names()));
  }

  [[nodiscard]] bool is_online() const { return settings_.offline_variable.empty() && !hub_error_; }
  [[nodiscard]] bool is_cached(const std::string& name) const { return is_file(join_path(folder_, name)); }
  [[nodiscard]] bool is_complete() const { return weights_ && missing_weights().empty(); }

  [[nodiscard]] std::vector<std::string> known_names() const {
    return revision_.names ? *revision_.names : cache_.snapshot_names(revision_.commit);
  }

  [[nodiscard]] std::vector<std::string> missing_weights() const {
    std::vector<std::string> names;
    if (weights_) names = weights_->files;
    std::erase_if(names, [&](const std::string& name) { return is_cached(name); });
    return names;
  }

  bool exists(const std::string& name) {
    if (is_cached(name)) return true;
    if (revision_.names) return std::binary_search(revision_.names->begin(), revision_.names->end(), name);
    if (cache_.is_known_absent(revision_.commit, name)) return false;
    if (ask_for(name)) return true;
    cache_.remember_absence(revision_.commit, name);
    return false;
  }

  const std::optional<RemoteFile>& ask_for(const std::string& name) {
    if (!answers_.contains(name)) answers_.emplace(name, client_.describe(revision_.commit, name));
    return answers_.at(name);
  }

  const RemoteFile& describe(const std::string& name) {
    const std::optional<RemoteFile>& file = ask_for(name);
    if (!file) {
      fail("{}: the server lists {} but does not have it (HTTP 404). Check HF_ENDPOINT, then try again.",
           id_.repository, printable(name));
    }
    return *file;
  }

  const ModelId id_;
  const Settings settings_;
  Reporter& reporter_;
  const Cache cache_;
  Client client_;
  GgufPreview preview_;
  Revision revision_;
  std::string folder_;
  std::map<std::string, std::optional<RemoteFile>> answers_;
  std::optional<Weights> weights_;
  std::string weights_fault_;
  std::optional<Error> hub_error_;  // Why we fell back on the cache.
};

}  // namespace hub

bool is_hub_id(std::string_view text) { return hub::parse_model_id(text).has_value(); }

HubModel::HubModel(std::string_view id, Reporter& reporter)
    : snapshot_(std::make_unique<hub::Snapshot>(id, reporter)) {}
HubModel::~HubModel() = default;

const std::string& HubModel::folder() const { return snapshot_->folder(); }
std::string HubModel::weights_path() const { return snapshot_->weights_path(); }
uint64_t HubModel::missing_weight_bytes() const { return snapshot_->missing_weight_bytes(); }
bool HubModel::is_gguf() const { return snapshot_->is_gguf(); }
bool HubModel::has_adapter_beside_gguf() const { return snapshot_->has_adapter_beside_gguf(); }
Checkpoint HubModel::preview_gguf() { return snapshot_->preview_gguf(); }
void HubModel::check_encodings(const Checkpoint& preview) { snapshot_->check_encodings(preview); }
void HubModel::fetch_weights() { snapshot_->fetch_weights(false); }
void HubModel::fetch_adapter() { snapshot_->fetch_adapter(); }
void HubModel::fetch_first_part() { snapshot_->fetch_weights(true); }

}  // namespace snug

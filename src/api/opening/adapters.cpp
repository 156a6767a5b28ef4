#include "api/opening/adapters.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "checkpoint/model_folder.h"

namespace snug {
namespace {

constexpr size_t kMostNameBytes = 256;

bool is_on_disk(const std::string& path) { return model_path::is_folder(path) || split_at_file(path); }

void check_names(const std::vector<AdapterOption>& options) {
  if (options.size() > kMostAdapters)
    refuse("there are {} adapters, and the limit is {}. Give fewer.", options.size(), kMostAdapters);
  for (const AdapterOption& option : options) {
    const std::string& name = option.name;
    if (name.size() > kMostNameBytes || find_invalid_utf8(name) != std::string::npos ||
        drop_controls(name) != name)
      refuse("'{}' cannot name an adapter. Give plain text of at most {} bytes.", printable(name),
             kMostNameBytes);
    if (std::ranges::count(options, name, &AdapterOption::name) == 1) continue;
    if (name.empty()) refuse("--lora: several adapters need a name each. Write --lora NAME=PATH.");
    refuse("two adapters have the name '{}'. Give each its own.", name);
  }
}

void leave_out(const AdapterOption& option, const Error& error, Reporter& reporter) {
  if (!option.is_optional || error.kind() != ErrorKind::bad_input) throw error;
  reporter.warn(fmt::format("the adapter '{}' is not served: {}", option.name, error.what()));
}

}  // namespace

AdapterOption parse_adapter_option(std::string_view source, const std::string& text) {
  const size_t equals = text.find('=');
  const bool has_name = equals != std::string::npos && !is_on_disk(text);
  AdapterOption option{has_name ? text.substr(0, equals) : "", has_name ? text.substr(equals + 1) : text};
  if (option.path.empty() || (has_name && option.name.empty()))
    refuse("{}: '{}' is not valid. Give an adapter's folder or Hub id, or NAME=PATH.", source,
           printable(text));
  return option;
}

AdapterConfig read_adapter_config(const std::string& folder) {
  return AdapterConfig(Config::read(join_path(folder, "adapter_config.json")));
}

OpenedAdapters::OpenedAdapters(const std::vector<AdapterOption>& options, const std::string& own,
                               Reporter& reporter) {
  check_names(options);
  const auto nameless = std::ranges::find(options, "", &AdapterOption::name);
  if (nameless != options.end() && !own.empty())
    reporter.note(fmt::format("--lora takes the place of the model's own adapter, {}", own));
  if (nameless != options.end() || !own.empty())
    open(nameless != options.end() ? *nameless : AdapterOption{"", own}, reporter);
  for (const AdapterOption& option : options) {
    try {
      if (!option.name.empty()) open(option, reporter);
    } catch (const Error& error) {
      leave_out(option, error, reporter);
    }
  }
}

void OpenedAdapters::open(const AdapterOption& option, Reporter& reporter) {
  uses_hub_ = uses_hub_ || !is_on_disk(option.path);
  const std::string folder = locate_adapter(option.path, reporter);
  FileTree tree;
  files_.push_back(
      {option.name, read_adapter_config(folder), read_checkpoint(find_adapter_weights(tree, folder))});
  options_.push_back({option.name, folder, option.is_optional});
}

void OpenedAdapters::add_to(ModelDescription& model, const Config& config, bool is_gguf,
                            std::vector<StampedPath>& files, Reporter& reporter) {
  const AdapterBase base{config, is_gguf, static_cast<uint32_t>(files.size())};
  for (size_t index = options_.size(); index-- > 0;) {
    if (!options_[index].is_optional) continue;
    try {
      ModelDescription trial = model;
      add_adapters(trial, base, {&files_[index], 1});
    } catch (const Error& error) {
      leave_out(options_[index], error, reporter);
      options_.erase(options_.begin() + static_cast<ptrdiff_t>(index));
      files_.erase(files_.begin() + static_cast<ptrdiff_t>(index));
    }
  }
  add_adapters(model, base, files_);

  std::vector<uint64_t> bytes(model.adapters.size());
  for (const Weight& weight : model.weights) {
    if (weight.adapter) bytes[*weight.adapter] += weight.stored_bytes();
  }
  for (size_t index = 0; index < files_.size(); ++index) {
    const AdapterFiles& own = files_[index];
    std::ranges::copy(own.checkpoint.stamped_files, std::back_inserter(files));
    const size_t id = index + bytes.size() - files_.size();
    reporter.note(fmt::format("lora   {}{}: {} of rank {}, {}", own.name.empty() ? "" : own.name + " is ",
                              options_[index].path, own.config.uses_dora() ? "DoRA" : "LoRA",
                              own.config.config().size("r", 8), format_byte_size(bytes[id])));
  }
}

std::vector<std::string> OpenedAdapters::folders() const {
  std::vector<std::string> folders(options_.empty() || !options_[0].name.empty() ? 1 : 0);
  for (const AdapterOption& option : options_) folders.push_back(option.path);
  return folders;
}

}  // namespace snug

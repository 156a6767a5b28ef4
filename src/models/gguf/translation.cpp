#include "models/gguf/translation.h"

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/gguf/metadata.h"
#include "checkpoint/model_path.h"

namespace snug::gguf {

std::string in_block(uint32_t block, std::string_view name) { return fmt::format("blk.{}.{}", block, name); }

Translation::Translation(Checkpoint& checkpoint, std::string architecture, bool on_disk)
    : checkpoint_(checkpoint),
      values_(checkpoint.gguf->values),
      architecture_(std::move(architecture)),
      on_disk_(on_disk) {}

std::string Translation::full(std::string_view key) const {
  read_keys_.emplace(key);
  return fmt::format("{}.{}", architecture_, key);
}

bool Translation::has(std::string_view key) const { return values_.has(full(key)); }

uint32_t Translation::size(std::string_view key, std::optional<uint32_t> fallback) const {
  // Some give a size for each layer.
  if (value(key).is_array()) refuse_unsupported(key);
  return values_.size(full(key), fallback);
}

double Translation::number(std::string_view key, std::optional<double> fallback) const {
  return values_.number(full(key), fallback);
}

std::string Translation::text(std::string_view key, std::string_view fallback) const {
  return values_.text(full(key), fallback);
}

const Json& Translation::value(std::string_view key) const { return values_.values()[full(key)]; }

bool Translation::flag(std::string_view key, bool fallback) const {
  return values_.flag(full(key), fallback);
}

void Translation::refuse_value(std::string_view key, std::string_view complaint) const {
  values_.refuse_value(full(key), complaint);
}

void Translation::refuse_unsupported(std::string_view key) const { values_.refuse_unsupported(full(key)); }

StoredTensor& Translation::tensor(std::string_view name) const {
  const auto found = checkpoint_.tensors.find(name);
  if (found == checkpoint_.tensors.end())
    refuse("{}: the tensor '{}' is missing. Check that the file holds a whole model.", checkpoint_.source,
           name);
  return found->second;
}

uint64_t Translation::rows_of(std::string_view name) const { return tensor(name).shape[0]; }

Json Translation::take_numbers(std::string_view name) {
  constexpr uint64_t kMostNumbers = 1024;
  const StoredTensor& stored = tensor(name);
  if (stored.shape.size() != 1 || stored.shape[0] > kMostNumbers) {
    refuse("{}: the tensor '{}' has the shape {}, but should be a short vector. Download the file again.",
           checkpoint_.source, name, format_shape(stored.shape));
  }
  std::vector<float> numbers(stored.shape[0], 1);
  if (on_disk_) {
    std::vector<std::byte> bytes(stored.size_bytes);
    model_path::open(checkpoint_.files[stored.file]).read(stored.offset_bytes, bytes.data(), bytes.size());
    stored.encoding->decode(bytes.data(), numbers.size(), numbers.data());
  }
  checkpoint_.tensors.erase(std::string(name));
  return Json::Array(numbers.begin(), numbers.end());
}

void Translation::drop_tensors_under(std::string_view prefix) {
  auto& tensors = checkpoint_.tensors;
  for (auto entry = tensors.lower_bound(prefix); entry != tensors.end() && entry->first.starts_with(prefix);)
    entry = tensors.erase(entry);
}

std::vector<uint64_t>& Translation::shape_in_block(uint32_t block, std::string_view name) {
  return tensor(in_block(block, name)).shape;
}

void Translation::split_if_present(const std::string& whole, uint64_t first_rows, const std::string& first,
                                   const std::string& second) {
  if (!has_tensor(whole) || tensor(whole).shape.size() != 2 || rows_of(whole) <= first_rows) return;
  StoredTensor top = std::move(checkpoint_.tensors.extract(whole).mapped());
  StoredTensor bottom = top;
  top.size_bytes = top.size_bytes / top.shape[0] * first_rows;
  top.shape[0] = first_rows;
  bottom.shape[0] -= first_rows;
  bottom.offset_bytes += top.size_bytes;
  bottom.size_bytes -= top.size_bytes;
  checkpoint_.add(first, std::move(top));
  checkpoint_.add(second, std::move(bottom));
}

// Of repeated keys, the last counts.
void Translation::set(std::string_view key, Json value) { config_.emplace_back(key, std::move(value)); }

void Translation::set(Json::Object settings) {
  for (auto& [key, value] : settings) set(key, std::move(value));
}

void Translation::copy_sizes(Pairs keys) {
  for (const auto& [theirs, ours] : keys) set(ours, size(theirs));
}

void Translation::copy_if_present(Pairs keys) {
  for (const auto& [theirs, ours] : keys) {
    if (has(theirs)) set(ours, value(theirs));
  }
}

void Translation::name(Pairs names) {
  for (const auto& [theirs, ours] : names) names_[std::string(theirs)] = ours;
}

void Translation::name_in_blocks(std::string_view their_prefix, std::string_view our_prefix, Pairs names) {
  for (const auto& [theirs, ours] : names)
    names_[fmt::format("{}.#.{}", their_prefix, theirs)] = fmt::format("{}.#.{}", our_prefix, ours);
}

std::optional<std::string> Translation::our_name(std::string theirs) const {
  std::string block;
  if (const size_t marker = theirs.find("blk."); marker != std::string::npos) {
    const size_t first = marker + 4;
    block = theirs.substr(first, theirs.find('.', first) - first);
    theirs.replace(first, block.size(), "#");
  }
  auto found = names_.find(theirs);
  std::string ending;
  if (found == names_.end() && (theirs.ends_with(".weight") || theirs.ends_with(".bias"))) {
    ending = theirs.substr(theirs.rfind('.'));
    found = names_.find(theirs.substr(0, theirs.rfind('.')));
  }
  if (found == names_.end()) return std::nullopt;
  std::string ours = found->second + ending;
  if (const size_t mark = ours.find('#'); mark != std::string::npos) ours.replace(mark, 1, block);
  return ours;
}

Config Translation::finish() && {
  // The answer does not depend on a block that drafts, which may hold its own embedding and head.
  const double drafting = number("nextn_predict_layers", 0);
  const std::string draft_block = drafting > 0 ? fmt::format("blk.{}.", size("block_count") - drafting) : "";
  const bool has_draft_block = drafting > 0 && has_tensor(draft_block + "nextn.eh_proj.weight");
  for (auto& [theirs, stored] : std::exchange(checkpoint_.tensors, {})) {
    const std::optional<std::string> ours = our_name(theirs);
    if (!ours && has_draft_block && theirs.starts_with(draft_block)) continue;
    if (!ours) {
      refuse(
          "{}: the tensor '{}' has no place in a {} model as snug knows it, and ignoring it would change the "
          "answer. Use another conversion of the model.",
          checkpoint_.files[stored.file], printable(theirs), architecture_);
    }
    checkpoint_.add(*ours, std::move(stored));
  }
  return {std::move(config_), checkpoint_.files[0]};
}

}  // namespace snug::gguf

#include "api/requests/adapter_encoders.h"

#include <map>
#include <set>

#include "api/requests/grammar_enforcer.h"
#include "base/byte_stream.h"
#include "base/sha256.h"
#include "checkpoint/model_folder.h"

namespace snug {
namespace {

constexpr uint64_t kTemplateBytes = kMiB;

using Digest = decltype(Sha256().finish());

// Of the files that say how text becomes tokens. Empty if the folder has none.
std::optional<Digest> digest_of(const std::string& folder) {
  if (folder.empty() || !model_path::is_folder(folder)) return std::nullopt;
  FileTree tree;
  std::vector<std::string> names = find_settings_files(tree, folder);
  std::erase_if(names, [](const std::string& name) {
    return name.ends_with("config.json") && name != "tokenizer_config.json";
  });
  if (names.empty()) return std::nullopt;
  Sha256 hash;
  for (const std::string& name : names) {
    hash.add(name.c_str(), name.size() + 1);
    const InputFile file = model_path::open(join_path(folder, name));
    FileStream stream(file);
    for (std::string piece; !(piece = stream.read(64 * kKiB)).empty();) hash.add(piece.data(), piece.size());
  }
  return hash.finish();
}

}  // namespace

AdapterEncoders make_adapter_encoders(const std::string& model_folder,
                                      const std::vector<std::string>& folders, const ModelOptions& options) {
  if (folders.size() < 2) return {};
  const std::optional<Digest> base = digest_of(model_folder);
  std::map<std::optional<Digest>, std::shared_ptr<PromptEncoder>> by_digest;
  AdapterEncoders encoders;
  for (const std::string& folder : folders) {
    const std::optional<Digest> own = digest_of(folder);
    const auto [known, is_new] = by_digest.try_emplace(own ? own : base);
    if (is_new && !encoders.empty()) {
      known->second = std::make_shared<PromptEncoder>(model_folder, options.chat, options.image_tokens);
      known->second->use_adapter(folder);
    }
    encoders.push_back(known->second);
  }
  return encoders;
}

TokenizerMemory with_adapter_encoders(TokenizerMemory own, const AdapterEncoders& encoders,
                                      uint32_t vocabulary_size) {
  for (const std::shared_ptr<PromptEncoder>& encoder : std::set(encoders.begin(), encoders.end())) {
    if (!encoder) continue;
    const TokenizerMemory more = Tokenizer::measure(encoder->tokenizer_folder());
    const uint64_t passing_bytes =
        std::max(own.loading_peak_bytes - own.resident_bytes, more.loading_peak_bytes - more.resident_bytes);
    own.resident_bytes += more.resident_bytes + kTemplateBytes + GrammarEnforcer::most_bytes(vocabulary_size);
    own.loading_peak_bytes = own.resident_bytes + passing_bytes;
  }
  return own;
}

}  // namespace snug

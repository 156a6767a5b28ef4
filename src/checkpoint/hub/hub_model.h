#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/byte_size.h"
#include "base/reporter.h"
#include "checkpoint/checkpoint.h"

namespace snug {
namespace hub {
class Snapshot;
}

// The most that a download adds to the process's memory, beyond the text of a weights index: libraries
// (12 MiB measured), unwritten pages (4 MiB) and a socket's buffer (6 MiB).
inline constexpr uint64_t kHubPeakBytes = 26 * kMiB;
// The most that stays afterwards (4.2 MiB measured). Offline mode costs neither.
inline constexpr uint64_t kHubResidentBytes = 6 * kMiB;

// owner/name[:tag][@revision], or an old one-part name such as gpt2. Try the text as a local path first.
bool is_hub_id(std::string_view text);

// One revision of a model on the Hugging Face Hub, kept in the cache that huggingface_hub uses. The
// process may die at any instant: the next attempt resumes. The network libraries' memory is given back by
// fetch_weights() and by destruction.
class HubModel {
 public:
  // Pins the revision's commit and fetches the config, tokenizer, chat template and weights index, but no
  // weights. `reporter` must outlive the object.
  HubModel(std::string_view id, Reporter& reporter);
  ~HubModel();

  // The snapshot.
  [[nodiscard]] const std::string& folder() const;
  // The chosen weights file or index, which may not be the only one in the folder. Empty if there is none.
  [[nodiscard]] std::string weights_path() const;
  // Still to download; 0 if all is cached. The first call asks the Hub about each missing file.
  [[nodiscard]] uint64_t missing_weight_bytes() const;
  // Checks free disk first. Refuses a repository without usable weights. Call it even if no bytes are
  // missing: a new commit's files may only need linking.
  void fetch_weights();

  // Then the config and tokenizer are inside the first file of weights, and not in the folder.
  [[nodiscard]] bool is_gguf() const;
  // False if a tag has chosen the file.
  [[nodiscard]] bool has_adapter_beside_gguf() const;
  // What the headers say, by range requests.
  Checkpoint preview_gguf();
  // Refuses an encoding that snug lacks, with the repository's files that would work.
  void check_encodings(const Checkpoint& preview);
  // Leaves out any other weights.
  void fetch_adapter();
  // For the tokenizer alone.
  void fetch_first_part();

 private:
  std::unique_ptr<hub::Snapshot> snapshot_;
};

}  // namespace snug

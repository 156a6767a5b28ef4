#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_size.h"
#include "checkpoint/archive/tar_reader.h"

namespace snug {

// The folders and files that unpacking a tar archive would give, less what comes in thousands and is never
// part of a model: source code, Python's and Git's own folders, and macOS's "._" twins.
class TarIndex {
 public:
  // Enough for about 7,000 members.
  static constexpr uint64_t kMostMemoryBytes = 2 * kMiB;

  // Errors name `source`.
  explicit TarIndex(std::string source);

  // Returns the member under its plain name (no "./"), or null if it is left out. A later member replaces
  // an earlier one of that name. Refuses a name that leads out of the archive.
  const TarMember* add(TarMember member);

  // Follows links. Null if there is no such name; a link that leads nowhere in the archive is itself
  // returned.
  [[nodiscard]] const TarMember* find(std::string_view path) const;
  [[nodiscard]] bool is_folder(std::string_view path) const;
  // True of a broken link too, so that it gets explained by file() and is not taken for an absent file.
  [[nodiscard]] bool is_file(std::string_view path) const;
  // Both refuse a path that is anything else.
  [[nodiscard]] const TarMember& file(std::string_view path) const;
  [[nodiscard]] std::vector<std::string> list(std::string_view folder) const;

 private:
  const TarMember* store(TarMember member);
  [[nodiscard]] const TarMember* walk(const TarMember* from, std::string_view path, int& links_left) const;

  std::string source_;
  std::map<std::string, TarMember, std::less<>> members_;  // With every folder above them; the top is "".
  uint64_t memory_bytes_ = 0;
};

}  // namespace snug

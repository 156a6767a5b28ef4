#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/byte_size.h"
#include "base/byte_stream.h"

namespace snug {

struct TarMember {
  enum class Kind { file, folder, symbolic_link, hard_link, sparse_file, other };

  Kind kind = Kind::other;
  std::string name;
  std::string link;           // A link's target.
  uint64_t offset_bytes = 0;  // Of its content, in the archive.
  uint64_t size_bytes = 0;
};

// Walks the headers of a ustar, GNU or pax archive. libarchive would cost every run 1.7 MiB of memory, for
// the libraries that it loads.
class TarReader {
 public:
  static constexpr uint64_t kBlockBytes = 512;
  static constexpr uint64_t kMostHeaders = 1'000'000;
  static constexpr uint64_t kMostExtensionBytes = kMiB;  // A long name, or a member's pax records.

  // Whether a file that starts so is a tar archive.
  static bool is_header(std::string_view start);

  // `stream` must outlive the reader. Errors name `source`.
  TarReader(ByteStream& stream, std::string source) : stream_(stream), source_(std::move(source)) {}

  // Leaves the stream at the member's content, of which the caller may read any amount. Empty at the mark
  // that ends the archive; only then is it certain that no content was cut short.
  std::optional<TarMember> next();

 private:
  struct Extensions;

  std::string read_exactly(uint64_t bytes);
  void read_pax_records(std::string_view records, Extensions& extensions) const;
  TarMember finish_member(std::string_view header, uint64_t size_bytes, const Extensions& extensions);
  [[noreturn]] void refuse_damaged(std::string_view cause) const;
  [[noreturn]] void refuse_truncated() const;

  ByteStream& stream_;
  std::string source_;
  uint64_t next_header_bytes_ = 0;
  uint64_t headers_ = 0;
};

}  // namespace snug

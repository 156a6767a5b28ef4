#include "checkpoint/archive/tar_reader.h"

#include <charconv>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

using namespace std::string_view_literals;
using Kind = TarMember::Kind;

constexpr uint64_t kMostMemberBytes = uint64_t{1} << 56;

struct Field {
  size_t offset_bytes;
  size_t size_bytes;

  [[nodiscard]] std::string_view in(std::string_view header) const {
    return header.substr(offset_bytes, size_bytes);
  }
};
constexpr Field kName{0, 100}, kSize{124, 12}, kChecksum{148, 8}, kLink{157, 100}, kMagic{257, 6},
    kPrefix{345, 155};
constexpr size_t kTypeByte = 156;
// In an old GNU sparse file's header, and in each block that follows it: whether another follows.
constexpr size_t kHeaderContinuesByte = 482, kBlockContinuesByte = 504;

std::string_view before_nul(std::string_view field) { return field.substr(0, field.find('\0')); }

// Octal; or, after the byte 0x80, binary with the highest byte first, as GNU writes 8 GiB and more.
std::optional<uint64_t> parse_number(std::string_view field) {
  uint64_t number = 0;
  if (field[0] == '\x80') {
    for (const char byte : field.substr(1)) {
      if (number >= kMostMemberBytes) return std::nullopt;
      number = number << 8 | uint8_t(byte);
    }
    return number;
  }
  const std::string digits(trim(before_nul(field)));
  const char* const end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, number, 8).ptr != end) return std::nullopt;
  return number;
}

Kind kind_of(char type, std::string_view name) {
  switch (type) {
    case '\0':
    case '0':
    case '7':
      return name.ends_with('/') ? Kind::folder : Kind::file;
    case '1':
      return Kind::hard_link;
    case '2':
      return Kind::symbolic_link;
    case '5':
    case 'D':
      return Kind::folder;
    case 'S':
      return Kind::sparse_file;
    default:
      return Kind::other;
  }
}

}  // namespace

// What the headers before a member's own say about it.
struct TarReader::Extensions {
  std::optional<std::string> name, link, sparse_name;
  std::optional<uint64_t> size_bytes;
  bool is_sparse = false;
};

bool TarReader::is_header(std::string_view start) {
  if (start.size() < kBlockBytes) return false;
  uint64_t sum = ' ' * kChecksum.size_bytes;  // The checksum counts its own field as spaces.
  for (const char byte : start.substr(0, kBlockBytes)) sum += uint8_t(byte);
  for (const char byte : kChecksum.in(start)) sum -= uint8_t(byte);
  return parse_number(kChecksum.in(start)) == sum;
}

std::optional<TarMember> TarReader::next() {
  Extensions extensions;
  while (true) {
    if (!stream_.skip(next_header_bytes_ - stream_.position_bytes())) refuse_truncated();
    const std::string header = read_exactly(kBlockBytes);
    if (header.find_first_not_of('\0') == std::string::npos) return std::nullopt;
    const std::optional<uint64_t> size_bytes = parse_number(kSize.in(header));
    if (!is_header(header) || !size_bytes) {
      refuse_damaged(fmt::format("there is no valid tar header at byte {}", next_header_bytes_));
    }
    if (++headers_ > kMostHeaders) refuse_damaged(fmt::format("it has over {} headers", kMostHeaders));

    const char type = header[kTypeByte];
    if ("LKxXg"sv.find(type) == std::string_view::npos) return finish_member(header, *size_bytes, extensions);
    if (*size_bytes > kMostExtensionBytes) {
      refuse_damaged(fmt::format("a header is larger than {}", format_byte_size(kMostExtensionBytes)));
    }
    const std::string content = read_exactly(*size_bytes);
    next_header_bytes_ = round_up(stream_.position_bytes(), kBlockBytes);
    if (type == 'L') extensions.name = before_nul(content);
    if (type == 'K') extensions.link = before_nul(content);
    if (type == 'x' || type == 'X') read_pax_records(content, extensions);
  }
}

// Each is "LENGTH KEY=VALUE\n", where LENGTH counts all of that.
void TarReader::read_pax_records(std::string_view records, Extensions& extensions) const {
  while (!records.empty() && records[0] != '\0') {
    const size_t space = records.find(' ');
    const uint64_t length = parse_unsigned(records.substr(0, space)).value_or(0);
    const size_t equals = records.find('=', space);
    if (length > records.size() || equals >= length || records[length - 1] != '\n') {
      refuse_damaged("a pax record is malformed");
    }
    const std::string_view key = records.substr(space + 1, equals - space - 1);
    const std::string_view value = before_nul(records.substr(equals + 1, length - equals - 2));
    if (key == "path") extensions.name = value;
    if (key == "linkpath") extensions.link = value;
    if (key == "size") extensions.size_bytes = parse_unsigned(value).value_or(UINT64_MAX);
    if (key == "GNU.sparse.name") extensions.sparse_name = value;
    if (key.starts_with("GNU.sparse.")) extensions.is_sparse = true;
    records.remove_prefix(length);
  }
}

TarMember TarReader::finish_member(std::string_view header, uint64_t size_bytes,
                                   const Extensions& extensions) {
  const char type = header[kTypeByte];
  // GNU's format, with another magic word, keeps other things in the place of the prefix.
  const std::string_view prefix = kMagic.in(header) == "ustar\0"sv ? before_nul(kPrefix.in(header)) : "";
  TarMember member;
  member.name = extensions.sparse_name.value_or(
      extensions.name.value_or(join_path(prefix, before_nul(kName.in(header)))));
  member.link = extensions.link.value_or(std::string(before_nul(kLink.in(header))));
  member.kind = extensions.is_sparse ? Kind::sparse_file : kind_of(type, member.name);
  const bool has_content = type < '1' || type > '6';
  member.size_bytes = has_content ? extensions.size_bytes.value_or(size_bytes) : 0;
  if (member.size_bytes >= kMostMemberBytes) {
    refuse_damaged(fmt::format("'{}' has an impossible size", printable(member.name)));
  }
  for (bool more = type == 'S' && header[kHeaderContinuesByte] != 0; more;) {
    more = read_exactly(kBlockBytes)[kBlockContinuesByte] != 0;
  }
  member.offset_bytes = stream_.position_bytes();
  next_header_bytes_ = round_up(member.offset_bytes + member.size_bytes, kBlockBytes);
  return member;
}

std::string TarReader::read_exactly(uint64_t bytes) {
  std::string content = stream_.read(bytes);
  if (content.size() < bytes) refuse_truncated();
  return content;
}

void TarReader::refuse_damaged(std::string_view cause) const {
  refuse("{}: the archive is damaged: {}. Download or pack it again.", source_, cause);
}

void TarReader::refuse_truncated() const {
  refuse("{}: the archive is truncated. It may be an unfinished download; download or pack it again.",
         source_);
}

}  // namespace snug

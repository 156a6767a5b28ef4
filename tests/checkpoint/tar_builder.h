#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"

// Tar archives byte by byte, for the forms and faults that real packers do not readily give.
namespace snug::tar {

inline const std::string kEnd(1024, '\0');

// Sets the checksum of the header at `offset_bytes`.
inline std::string sealed(std::string bytes, size_t offset_bytes = 0) {
  bytes.replace(offset_bytes + 148, 8, 8, ' ');
  unsigned sum = 0;
  for (const unsigned char byte : bytes.substr(offset_bytes, 512)) sum += byte;
  return bytes.replace(offset_bytes + 148, 7, fmt::format("{:06o}", sum) + '\0');
}

inline std::string entry(char type, std::string_view name, std::string content = "",
                         std::string_view link = "") {
  std::string header(512, '\0');
  header.replace(0, name.size(), name);
  header.replace(124, 11, fmt::format("{:011o}", content.size()));
  header[156] = type;
  header.replace(157, link.size(), link);
  header.replace(257, 5, "ustar");
  content.resize(round_up(content.size(), 512));
  return sealed(header) + content;
}

inline std::string file(std::string_view name, const std::string& content) {
  return entry('0', name, content);
}
inline std::string symlink(std::string_view name, std::string_view to) { return entry('2', name, "", to); }
inline std::string hard_link(std::string_view name, std::string_view to) { return entry('1', name, "", to); }

// Each record is "KEY=VALUE".
inline std::string pax(const std::vector<std::string>& records) {
  std::string content;
  for (const std::string& record : records) content += fmt::format("{:04} {}\n", record.size() + 6, record);
  return entry('x', "PaxHeader", content);
}

}  // namespace snug::tar

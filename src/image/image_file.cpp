#include "image/image_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "text/words/byte_alphabet.h"

namespace snug {
namespace {

constexpr std::string_view kExample = "data:image/png;base64,...";

// Encoders wrap their lines, use the alphabet for URLs, or escape the usual one.
std::string plain_base64(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  for (size_t at = 0; at < text.size(); ++at) {
    char digit = text[at];
    if (digit == '%') {
      const std::string code = to_lower(text.substr(at + 1, 2));
      digit = code == "2b" ? '+' : code == "2f" ? '/' : code == "3d" ? '=' : code == "0a" ? '\n' : '%';
      at += 2;
    }
    if (digit == ' ' || digit == '\n' || digit == '\r' || digit == '\t') continue;
    plain += digit == '-' ? '+' : digit == '_' ? '/' : digit;
  }
  return plain;
}

}  // namespace

ImageFile ImageFile::open(const std::string& path, uint64_t most_held_bytes) {
  if (!is_file(path))
    return {path,
            read_to_end(open_to_read(path).number(), std::min(most_held_bytes, kMostImageFileBytes), path)};
  ImageFile image(path, "");
  image.file_.emplace(path);
  if (image.size_bytes() > kMostImageFileBytes) {
    refuse("{}: the file has {}, and the limit for an image is {}. Save it smaller.", path,
           format_byte_size(image.size_bytes()), format_byte_size(kMostImageFileBytes));
  }
  return image;
}

ImageFile ImageFile::from_data_url(std::string name, std::string_view url) {
  url = trim(url);
  if (to_lower(url.substr(0, 5)) != "data:") {
    refuse(
        "{}: '{}' is not a data URL, and the server fetches nothing and reads no file. Send the image "
        "itself, as {}",
        name, printable(url.substr(0, 200)), kExample);
  }
  // Clients often name the wrong type, so the bytes decide.
  constexpr size_t kMostHeadBytes = 512;
  const size_t comma = url.substr(0, kMostHeadBytes).find(',');
  if (comma == std::string_view::npos || !to_lower(url.substr(0, comma)).ends_with(";base64"))
    refuse("{}: the data URL does not say that it is base64. Write it as {}", name, kExample);
  const std::string_view digits = url.substr(comma + 1);
  std::optional<std::string> bytes = from_base64(digits);
  if (!bytes) bytes = from_base64(plain_base64(digits));
  if (!bytes)
    refuse("{}: what follows the data URL's comma is not base64. Encode the file's bytes again.", name);
  return {std::move(name), std::move(*bytes)};
}

std::unique_ptr<ByteStream> ImageFile::stream(uint64_t offset_bytes) const {
  offset_bytes = std::min(offset_bytes, size_bytes());
  if (!file_) return std::make_unique<MemoryStream>(std::string_view(bytes_).substr(offset_bytes));
  return std::make_unique<FileStream>(*file_, offset_bytes, size_bytes() - offset_bytes, 16 * kKiB);
}

std::string ImageFile::read(uint64_t offset_bytes, uint64_t bytes) const {
  if (offset_bytes >= size_bytes()) return "";
  bytes = std::min(bytes, size_bytes() - offset_bytes);
  return file_ ? file_->read(offset_bytes, bytes) : bytes_.substr(offset_bytes, bytes);
}

void ImageFile::refuse_as_cut_short() const {
  refuse(
      "{}: the image is truncated: it ends after {} bytes, before its pixels do. Get the whole file again.",
      name_, size_bytes());
}

void ImageFile::refuse_as_damaged(std::string_view cause) const {
  refuse("{}: the image is damaged and cannot be decoded ({}). Get the file again, or save it anew.", name_,
         printable(cause));
}

}  // namespace snug

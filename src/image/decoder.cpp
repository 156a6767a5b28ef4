#include "image/decoder.h"

#include "base/error.h"
#include "image/formats/formats.h"

namespace snug {
namespace {

struct Format {
  ImageHeader (*read_header)(const ImageFile&);
  void (*decode)(const ImageFile&, const ImageHeader&, const OnRow&);
};

// Null if it is none that we know of.
const char* name_of_other(std::string_view start) {
  using namespace std::string_view_literals;
  const std::string_view box = start.substr(std::min<size_t>(4, start.size()));
  if (box.starts_with("ftypavi")) return "AVIF";
  if (box.starts_with("ftyphe") || box.starts_with("ftypmif1")) return "HEIC";
  if (start.starts_with("II*\0"sv) || start.starts_with("MM\0*"sv)) return "TIFF";
  if (start.starts_with("BM")) return "BMP";
  if (start.starts_with("%PDF")) return "PDF";
  if (start.starts_with("<svg") || start.starts_with("<?xml")) return "SVG or other XML";
  return nullptr;
}

Format format_of(const ImageFile& file) {
  const std::string start = file.read(0, 16);
  if (start.starts_with("\xff\xd8\xff")) return {jpeg::read_header, jpeg::decode};
  if (start.starts_with("\x89PNG\r\n\x1a\n")) return {png::read_header, png::decode};
  if (start.starts_with("RIFF") && start.find("WEBP") == 8) return {webp::read_header, webp::decode};
  if (start.starts_with("GIF87a") || start.starts_with("GIF89a")) return {gif::read_header, gif::decode};
  if (start.empty()) refuse("{}: the image is empty. Give a JPEG, PNG, WebP or GIF.", file.name());
  if (const char* const other = name_of_other(start))
    refuse("{}: the format {} is not supported. Convert the image to JPEG, PNG, WebP or GIF.", file.name(),
           other);
  refuse("{}: this is not a JPEG, PNG, WebP or GIF image, or its start is damaged. Give one of those.",
         file.name());
}

}  // namespace

void check_image_size(const ImageFile& file, ImageSize size) {
  if (size.pixels() == 0) file.refuse_as_damaged("it has no pixels");
  if (size.pixels() <= kMostImagePixels && std::max(size.width, size.height) <= kMostImageSide) return;
  refuse(
      "{}: the image is too large: it has {}x{} pixels, and the limit is {} million in all and {} a side. "
      "Scale it down.",
      file.name(), size.width, size.height, kMostImagePixels / 1'000'000, kMostImageSide);
}

void check_unchanged(const ImageFile& file, bool is_as_before) {
  if (!is_as_before) refuse("{}: the file changed while it was being read. Try again.", file.name());
}

ImageHeader read_image_header(const ImageFile& file) {
  constexpr uint64_t kOddsAndEndsBytes = 512 * kKiB;  // Buffers for the file, its metadata, and small tables.
  ImageHeader header = format_of(file).read_header(file);
  header.decoding_bytes += kOddsAndEndsBytes;
  return header;
}

void decode_image(const ImageFile& file, const ImageHeader& header, const OnRow& on_row) {
  const ImageHeader now = read_image_header(file);
  check_unchanged(file, now.stored == header.stored && now.decoding_bytes == header.decoding_bytes);
  format_of(file).decode(file, header, on_row);
}

}  // namespace snug

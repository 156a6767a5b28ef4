#include <webp/decode.h>

#include <algorithm>
#include <vector>

#include "base/arithmetic.h"
#include "checkpoint/hub/late_library.h"
#include "image/formats/formats.h"
#include "image/formats/metadata.h"

namespace snug::webp {
namespace {

struct Libwebp {
  hub::LateLibrary library{"libwebp.so.7", "libwebp7", "WebP images"};
  SNUG_LATE_FUNCTION(library, WebPGetInfo);
  SNUG_LATE_FUNCTION(library, WebPDecodeRGBInto);
};

const Libwebp& libwebp() {
  static const Libwebp functions;
  return functions;
}

// The first frame's colours. A lossy image keeps its transparency apart, and that is never read.
struct Frame {
  ImageSize canvas;
  Orientation orientation;
  ImageSize size;
  uint32_t left = 0;
  uint32_t top = 0;
  uint64_t offset_bytes = 0;  // Of its bitstream.
  uint64_t bytes = 0;
  bool is_lossless = false;
};

Frame find_frame(const ImageFile& file) {
  constexpr uint64_t kFrameHeadBytes = 16;
  const uint64_t end = 8 + from_little_endian(file.read(4, 4));
  const std::unique_ptr<ByteStream> stream = file.stream();
  const auto read_number = [&] { return static_cast<uint32_t>(from_little_endian(stream->read(3))); };
  Frame frame;
  OrientationFinder finder;
  for (uint64_t next = 12; next < end && stream->skip(next - std::min(next, stream->position_bytes()));) {
    const std::string type = stream->read(4);
    const uint64_t length = from_little_endian(stream->read(4));
    const uint64_t start = next + 8;
    if (stream->position_bytes() != start) break;
    next = start + round_up(length, 2);
    if (type == "EXIF") finder.read_exif(stream->read(std::min(length, kMostMetadataBytes)));
    if (type == "XMP ") finder.read_xmp(stream->read(std::min(length, kMostMetadataBytes)));
    if (frame.bytes > 0) continue;
    if (type == "VP8X" && stream->skip(4)) {
      frame.canvas = {read_number() + 1, read_number() + 1};
      check_image_size(file, frame.canvas);
    } else if (type == "ANMF") {  // It holds further chunks.
      frame.left = 2 * read_number();
      frame.top = 2 * read_number();
      next = start + kFrameHeadBytes;
    } else if (type == "VP8 " || type == "VP8L") {
      frame.offset_bytes = start;
      frame.bytes = length;
      frame.is_lossless = type == "VP8L";
    }
  }
  if (frame.bytes == 0 ? end > file.size_bytes() : frame.offset_bytes + frame.bytes > file.size_bytes())
    file.refuse_as_cut_short();
  if (frame.bytes == 0) file.refuse_as_damaged("it has no frame");

  // With its chunk's own header, by which libwebp knows the kind and the length.
  const std::string head = file.read(frame.offset_bytes - 8, 8 + std::min<uint64_t>(frame.bytes, 32));
  int width = 0;
  int height = 0;
  if (libwebp().WebPGetInfo(reinterpret_cast<const uint8_t*>(head.data()), head.size(), &width, &height) == 0)
    file.refuse_as_damaged("its frame's header is not valid");
  frame.size = {static_cast<uint32_t>(width), static_cast<uint32_t>(height)};
  if (frame.canvas.pixels() == 0) frame.canvas = frame.size;
  check_image_size(file, frame.canvas);
  if (frame.left + frame.size.width > frame.canvas.width ||
      frame.top + frame.size.height > frame.canvas.height)
    file.refuse_as_damaged("its frame lies outside it");
  frame.orientation = finder.found();
  return frame;
}

}  // namespace

ImageHeader read_header(const ImageFile& file) {
  constexpr uint64_t kGroupBytes = 21 * kKiB;  // Five codes' tables, with the largest colour cache.
  constexpr uint64_t kColumnBytes = 256;       // The rows that are being filtered or transformed.
  const Frame frame = find_frame(file);
  uint64_t bytes = frame.bytes + frame.canvas.rgb_bytes() + kColumnBytes * frame.size.width;
  // Four bytes a pixel, and three lesser images with a pixel for each 4x4.
  if (frame.is_lossless) {
    bytes += 4 * frame.size.pixels() + 12 * ceil_div(frame.size.width, 4) * ceil_div(frame.size.height, 4) +
             kGroupBytes * count_code_groups(file, frame.offset_bytes);
  }
  return {frame.canvas, frame.orientation, bytes};
}

void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row) {
  const Frame frame = find_frame(file);
  check_unchanged(file, frame.canvas == header.stored);
  const std::string chunk = file.read(frame.offset_bytes - 8, 8 + frame.bytes);
  std::vector<uint8_t> rgb(frame.canvas.rgb_bytes());
  const size_t row_bytes = size_t{3} * frame.canvas.width;
  const size_t corner = frame.top * row_bytes + size_t{3} * frame.left;
  if (libwebp().WebPDecodeRGBInto(reinterpret_cast<const uint8_t*>(chunk.data()), chunk.size(),
                                  rgb.data() + corner, rgb.size() - corner,
                                  static_cast<int>(row_bytes)) == nullptr)
    file.refuse_as_damaged("its WebP data is not valid");
  for (size_t y = 0; y < frame.canvas.height; ++y) on_row(rgb.data() + y * row_bytes);
}

}  // namespace snug::webp

#include <png.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "checkpoint/hub/late_library.h"
#include "image/formats/formats.h"
#include "image/formats/metadata.h"

namespace snug::png {
namespace {

struct Libpng {
  hub::LateLibrary library{"libpng16.so.16", "libpng16-16", "PNG images"};
  SNUG_LATE_FUNCTION(library, png_create_read_struct);
  SNUG_LATE_FUNCTION(library, png_create_info_struct);
  SNUG_LATE_FUNCTION(library, png_destroy_read_struct);
  SNUG_LATE_FUNCTION(library, png_get_error_ptr);
  SNUG_LATE_FUNCTION(library, png_set_read_fn);
  SNUG_LATE_FUNCTION(library, png_set_keep_unknown_chunks);
  SNUG_LATE_FUNCTION(library, png_read_info);
  SNUG_LATE_FUNCTION(library, png_get_IHDR);
  SNUG_LATE_FUNCTION(library, png_set_expand);
  SNUG_LATE_FUNCTION(library, png_set_strip_16);
  SNUG_LATE_FUNCTION(library, png_set_strip_alpha);
  SNUG_LATE_FUNCTION(library, png_set_gray_to_rgb);
  SNUG_LATE_FUNCTION(library, png_set_interlace_handling);
  SNUG_LATE_FUNCTION(library, png_read_update_info);
  SNUG_LATE_FUNCTION(library, png_get_rowbytes);
  SNUG_LATE_FUNCTION(library, png_read_row);
};

const Libpng& libpng() {
  static const Libpng functions;
  return functions;
}

// libpng's state, and its callbacks.
class Reader {
 public:
  explicit Reader(const ImageFile& file) : file_(file), stream_(file.stream()) {
    state = libpng().png_create_read_struct(
        PNG_LIBPNG_VER_STRING, this,
        [](png_structp own, const char* cause) { of(own).file_.refuse_as_damaged(cause); },
        [](png_structp /*state*/, const char* /*warning*/) {});
    info = libpng().png_create_info_struct(state);
    if (info == nullptr) throw std::bad_alloc();
    libpng().png_set_read_fn(
        state, this, [](png_structp own, png_bytep bytes, size_t count) { of(own).read(bytes, count); });
    // Compressed profiles and texts could be far larger than the pixels, and change none of them.
    libpng().png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  }
  ~Reader() { libpng().png_destroy_read_struct(&state, &info, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  png_structp state;
  png_infop info;

 private:
  static Reader& of(png_structp own) { return *static_cast<Reader*>(libpng().png_get_error_ptr(own)); }

  void read(png_bytep bytes, size_t count) {
    while (count > 0) {
      const std::string_view piece = stream_->next(count);
      if (piece.empty()) file_.refuse_as_cut_short();
      bytes = std::ranges::copy(piece, bytes).out;
      count -= piece.size();
    }
  }

  const ImageFile& file_;
  std::unique_ptr<ByteStream> stream_;
};

// Its chunk may follow the pixels, so libpng would tell it too late.
Orientation find_orientation(const ImageFile& file) {
  OrientationFinder finder;
  const std::unique_ptr<ByteStream> stream = file.stream(8);
  for (std::string head = stream->read(8); head.size() == 8 && !head.ends_with("IEND");
       head = stream->read(8)) {
    const uint64_t length = from_big_endian(head.substr(0, 4));
    const bool is_wanted = head.ends_with("eXIf") || head.ends_with("iTXt");
    const std::string content = stream->read(is_wanted ? std::min(length, kMostMetadataBytes) : 0);
    if (head.ends_with("eXIf")) finder.read_exif(content);
    if (content.starts_with("XML:com.adobe.xmp")) finder.read_xmp(content);
    if (!stream->skip(length - content.size() + 4)) break;
  }
  return finder.found();
}

}  // namespace

ImageHeader read_header(const ImageFile& file) {
  constexpr size_t kHeaderBytes = 29;  // To the end of the first chunk's fields.
  const std::string start = file.read(0, kHeaderBytes);
  if (start.size() < kHeaderBytes) file.refuse_as_cut_short();
  if (start.substr(12, 4) != "IHDR") file.refuse_as_damaged("it does not begin with an IHDR chunk");
  const ImageSize size{from_big_endian(start.substr(16, 4)), from_big_endian(start.substr(20, 4))};
  check_image_size(file, size);
  const bool is_interlaced = start.back() != 0;
  // libpng's two rows and our two, of up to eight bytes a pixel.
  return {size, find_orientation(file), uint64_t{32} * size.width + (is_interlaced ? size.rgb_bytes() : 0)};
}

void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row) {
  const Reader reader(file);
  const Libpng& png = libpng();
  png.png_read_info(reader.state, reader.info);
  ImageSize size;
  int depth = 0;
  int colour = 0;
  png.png_get_IHDR(reader.state, reader.info, &size.width, &size.height, &depth, &colour, nullptr, nullptr,
                   nullptr);
  check_unchanged(file, size == header.stored);
  // Pillow keeps the high byte of every other kind of 16-bit sample, but clips these at 255.
  const bool is_clipped = depth == 16 && colour == PNG_COLOR_TYPE_GRAY;
  if (!is_clipped) {
    png.png_set_expand(reader.state);
    png.png_set_strip_16(reader.state);
    png.png_set_strip_alpha(reader.state);
    png.png_set_gray_to_rgb(reader.state);
  }
  const int passes = png.png_set_interlace_handling(reader.state);
  png.png_read_update_info(reader.state, reader.info);

  const size_t row_bytes = png.png_get_rowbytes(reader.state, reader.info);
  std::vector<uint8_t> rows(row_bytes * (passes > 1 ? size.height : 1));
  std::vector<uint8_t> clipped(is_clipped ? size_t{3} * size.width : 0);
  for (int pass = 1; pass <= passes; ++pass) {
    for (size_t y = 0; y < size.height; ++y) {
      uint8_t* const row = rows.data() + (passes > 1 ? y * row_bytes : 0);
      png.png_read_row(reader.state, row, nullptr);
      if (pass < passes) continue;
      for (size_t at = 0; at < clipped.size(); ++at)
        clipped[at] = row[at / 3 * 2] > 0 ? 255 : row[at / 3 * 2 + 1];
      on_row(is_clipped ? clipped.data() : row);
    }
  }
}

}  // namespace snug::png

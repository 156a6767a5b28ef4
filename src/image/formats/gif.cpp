#include <gif_lib.h>

#include <algorithm>
#include <vector>

#include "checkpoint/hub/late_library.h"
#include "image/formats/formats.h"

namespace snug::gif {
namespace {

struct Giflib {
  hub::LateLibrary library{"libgif.so.7", "libgif7", "GIF images"};
  SNUG_LATE_FUNCTION(library, DGifOpen);
  SNUG_LATE_FUNCTION(library, DGifCloseFile);
  SNUG_LATE_FUNCTION(library, DGifGetRecordType);
  SNUG_LATE_FUNCTION(library, DGifGetExtension);
  SNUG_LATE_FUNCTION(library, DGifGetExtensionNext);
  SNUG_LATE_FUNCTION(library, DGifGetImageDesc);
  SNUG_LATE_FUNCTION(library, DGifGetLine);
  SNUG_LATE_FUNCTION(library, GifErrorString);
};

const Giflib& giflib() {
  static const Giflib functions;
  return functions;
}

// Reads up to the first frame's pixels.
class Reader {
 public:
  explicit Reader(const ImageFile& file) : file_(file), stream_(file.stream()) {
    int error = 0;
    state_.reset(giflib().DGifOpen(this, read, &error));
    if (!state_) refuse_file(error);
    for (GifRecordType type = UNDEFINED_RECORD_TYPE; type != IMAGE_DESC_RECORD_TYPE;) {
      expect(giflib().DGifGetRecordType(state_.get(), &type));
      if (type == TERMINATE_RECORD_TYPE) file.refuse_as_damaged("it has no frame");
      if (type == EXTENSION_RECORD_TYPE) read_extension();
    }
    expect(giflib().DGifGetImageDesc(state_.get()));
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() = default;

  [[nodiscard]] const GifImageDesc& frame() const { return state_->Image; }
  // As in Pillow, it grows to hold the frame.
  [[nodiscard]] ImageSize canvas() const {
    return {static_cast<uint32_t>(std::max(state_->SWidth, frame().Left + frame().Width)),
            static_cast<uint32_t>(std::max(state_->SHeight, frame().Top + frame().Height))};
  }
  // The index that the canvas has around the frame.
  [[nodiscard]] uint8_t background() const { return transparent_; }
  [[nodiscard]] GifColorType colour_of(uint8_t index) const {
    const ColorMapObject* const map = frame().ColorMap != nullptr ? frame().ColorMap : state_->SColorMap;
    if (map == nullptr) return {index, index, index};
    return index < map->ColorCount ? map->Colors[index] : GifColorType{};
  }
  void read_row(uint8_t* indices) { expect(giflib().DGifGetLine(state_.get(), indices, frame().Width)); }

 private:
  struct Closer {
    void operator()(GifFileType* state) const { giflib().DGifCloseFile(state, nullptr); }
  };

  static int read(GifFileType* state, GifByteType* bytes, int count) {
    Reader& reader = *static_cast<Reader*>(state->UserData);
    const std::string piece = reader.stream_->read(count);
    std::ranges::copy(piece, bytes);
    reader.has_ended_ = std::ssize(piece) < count;
    return static_cast<int>(piece.size());
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;  // Its length, and then its bytes.
    expect(giflib().DGifGetExtension(state_.get(), &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr && block[0] >= 4 && (block[1] & 1) != 0)
      transparent_ = block[4];
    while (block != nullptr) expect(giflib().DGifGetExtensionNext(state_.get(), &block));
  }

  void expect(int status) const {
    if (status != GIF_OK) refuse_file(state_->Error);
  }

  [[noreturn]] void refuse_file(int error) const {
    if (has_ended_) file_.refuse_as_cut_short();
    const char* const cause = giflib().GifErrorString(error);
    file_.refuse_as_damaged(cause != nullptr ? cause : "its GIF data is not valid");
  }

  const ImageFile& file_;
  std::unique_ptr<ByteStream> stream_;
  std::unique_ptr<GifFileType, Closer> state_;
  uint8_t transparent_ = 0;
  bool has_ended_ = false;
};

}  // namespace

ImageHeader read_header(const ImageFile& file) {
  const Reader reader(file);
  const ImageSize size = reader.canvas();
  check_image_size(file, size);
  if (reader.frame().Width == 0 || reader.frame().Height == 0) file.refuse_as_damaged("its frame is empty");
  return {size, {}, size.pixels() + uint64_t{3} * size.width};
}

void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row) {
  Reader reader(file);
  check_unchanged(file, reader.canvas() == header.stored);
  const GifImageDesc& frame = reader.frame();
  const size_t width = header.stored.width;
  std::vector<uint8_t> indices(header.stored.pixels(), reader.background());
  const auto read_rows = [&](int first, int step) {
    for (int y = first; y < frame.Height; y += step)
      reader.read_row(&indices[(frame.Top + y) * width + frame.Left]);
  };
  read_rows(0, frame.Interlace ? 8 : 1);
  for (int step = 8; frame.Interlace && step > 1; step /= 2) read_rows(step / 2, step);

  std::vector<GifColorType> row(width);
  static_assert(sizeof(GifColorType) == 3);
  for (size_t y = 0; y < header.stored.height; ++y) {
    for (size_t x = 0; x < width; ++x) row[x] = reader.colour_of(indices[y * width + x]);
    on_row(&row[0].Red);
  }
}

}  // namespace snug::gif

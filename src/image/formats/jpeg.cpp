#include <array>
#include <cstdio>
#include <span>
#include <vector>
// After <cstdio>, which they need.
#include <jpeglib.h>
// After jpeglib.h.
#include <jerror.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "checkpoint/hub/late_library.h"
#include "image/formats/formats.h"
#include "image/formats/metadata.h"

namespace snug::jpeg {
namespace {

// Each scan goes over the whole image, so a small file with thousands could take hours. Encoders write a
// dozen.
constexpr int kMostScans = 100;

struct Libjpeg {
  // Debian and Ubuntu build libjpeg-turbo with different interfaces.
  hub::LateLibrary library{JPEG_LIB_VERSION == 62 ? "libjpeg.so.62" : "libjpeg.so.8",
                           JPEG_LIB_VERSION == 62 ? "libjpeg62-turbo" : "libjpeg-turbo8", "JPEG images"};
  SNUG_LATE_FUNCTION(library, jpeg_std_error);
  SNUG_LATE_FUNCTION(library, jpeg_CreateDecompress);
  SNUG_LATE_FUNCTION(library, jpeg_destroy_decompress);
  SNUG_LATE_FUNCTION(library, jpeg_resync_to_restart);
  SNUG_LATE_FUNCTION(library, jpeg_set_marker_processor);
  SNUG_LATE_FUNCTION(library, jpeg_read_header);
  SNUG_LATE_FUNCTION(library, jpeg_has_multiple_scans);
  SNUG_LATE_FUNCTION(library, jpeg_start_decompress);
  SNUG_LATE_FUNCTION(library, jpeg_read_scanlines);
};

const Libjpeg& libjpeg() {
  static const Libjpeg functions;
  return functions;
}

// libjpeg's state, and its callbacks.
class Reader {
 public:
  explicit Reader(const ImageFile& file) : file_(file), stream_(file.stream()) {
    state.err = libjpeg().jpeg_std_error(&errors_);
    state.client_data = this;
    errors_.error_exit = [](j_common_ptr common) { of(common).refuse_file(); };
    errors_.emit_message = [](j_common_ptr common, int /*level*/) { of(common).take_message(); };
    libjpeg().jpeg_CreateDecompress(&state, JPEG_LIB_VERSION, sizeof(state));
    source_.init_source = source_.term_source = [](j_decompress_ptr /*state*/) {};
    source_.fill_input_buffer = [](j_decompress_ptr own) { return of(own).refill(); };
    source_.skip_input_data = [](j_decompress_ptr own, long bytes) { of(own).take(std::max(bytes, 0L)); };
    source_.resync_to_restart = libjpeg().jpeg_resync_to_restart;
    state.src = &source_;
    progress_.progress_monitor = [](j_common_ptr common) { of(common).check_scans(); };
    state.progress = &progress_;
    libjpeg().jpeg_set_marker_processor(&state, JPEG_APP0 + 1,
                                        [](j_decompress_ptr own) { return of(own).read_metadata(); });
  }
  ~Reader() { libjpeg().jpeg_destroy_decompress(&state); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  ImageSize read_header() {
    libjpeg().jpeg_read_header(&state, TRUE);
    has_scans = libjpeg().jpeg_has_multiple_scans(&state) == TRUE;
    return {state.image_width, state.image_height};
  }

  jpeg_decompress_struct state{};
  bool has_scans = false;  // Then it holds every coefficient until the last scan.
  OrientationFinder orientation;

 private:
  template <typename State>
  static Reader& of(State* own) {
    return *static_cast<Reader*>(own->client_data);
  }

  // A file that lacks only its last marker is whole, so one is supplied. If pixels are missing too, libjpeg
  // warns. It cannot miss a later scan.
  boolean refill() {
    std::string_view piece = stream_->next();
    if (piece.empty()) {
      if (std::exchange(has_ended_, true) || has_scans) file_.refuse_as_cut_short();
      piece = "\xff\xd9";
    }
    source_.next_input_byte = reinterpret_cast<const JOCTET*>(piece.data());
    source_.bytes_in_buffer = piece.size();
    return TRUE;
  }

  // Of a segment, which has at most 64 KiB.
  std::string take(size_t bytes) {
    std::string taken;
    while (taken.size() < bytes) {
      if (source_.bytes_in_buffer == 0) refill();
      const size_t count = std::min(bytes - taken.size(), source_.bytes_in_buffer);
      taken.append(reinterpret_cast<const char*>(source_.next_input_byte), count);
      source_.next_input_byte += count;
      source_.bytes_in_buffer -= count;
    }
    return taken;
  }

  boolean read_metadata() {
    const std::string segment = take(std::max(from_big_endian(take(2)), 2U) - 2);
    if (segment.starts_with("Exif")) orientation.read_exif(segment);
    if (segment.starts_with("http://ns.adobe.com/xap/1.0/")) orientation.read_xmp(segment);
    return TRUE;
  }

  // After these libjpeg would go on, and make pixels up.
  void take_message() {
    const int code = errors_.msg_code;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) refuse_file();
  }

  void check_scans() const {
    if (state.input_scan_number > kMostScans)
      refuse("{}: the JPEG has more than the limit of {} scans. Save it anew.", file_.name(), kMostScans);
  }

  [[noreturn]] void refuse_file() {
    if (has_ended_) file_.refuse_as_cut_short();
    if (errors_.msg_code == JERR_IMAGE_TOO_BIG)
      check_image_size(file_, {state.image_width, state.image_height});
    std::array<char, JMSG_LENGTH_MAX> cause{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state), cause.data());
    file_.refuse_as_damaged(cause.data());
  }

  const ImageFile& file_;
  std::unique_ptr<ByteStream> stream_;
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  jpeg_progress_mgr progress_{};
  bool has_ended_ = false;
};

// In place. Pillow takes the inks to be inverted, as Adobe's are, and applies no profile.
void cmyk_to_rgb(uint8_t* row, size_t width) {
  for (size_t x = 0; x < width; ++x) {
    const int light = row[4 * x + 3];
    for (size_t channel = 0; channel < 3; ++channel)
      row[3 * x + channel] = static_cast<uint8_t>(light - ((255 - row[4 * x + channel]) * light + 127) / 255);
  }
}

}  // namespace

ImageHeader read_header(const ImageFile& file) {
  Reader reader(file);
  const ImageSize size = reader.read_header();
  check_image_size(file, size);
  // A row of blocks, its neighbours for smooth upsampling, and the upsampled rows.
  uint64_t bytes = uint64_t{4} * (size.width + 64);
  for (const jpeg_component_info& part : std::span(reader.state.comp_info, reader.state.num_components)) {
    const uint64_t columns = round_up(part.width_in_blocks, part.h_samp_factor);
    bytes += (columns * DCTSIZE + 64) * part.v_samp_factor * (DCTSIZE + 2) + uint64_t{4} * (size.width + 64);
    if (reader.has_scans)
      bytes += (columns * sizeof(JBLOCK) + 64) * round_up(part.height_in_blocks, part.v_samp_factor);
  }
  return {size, reader.orientation.found(), bytes};
}

void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row) {
  Reader reader(file);
  check_unchanged(file, reader.read_header() == header.stored);
  const bool is_cmyk = reader.state.num_components == 4;
  reader.state.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
  libjpeg().jpeg_start_decompress(&reader.state);
  std::vector<uint8_t> row(size_t{4} * header.stored.width);
  for (uint32_t y = 0; y < header.stored.height; ++y) {
    JSAMPROW start = row.data();
    libjpeg().jpeg_read_scanlines(&reader.state, &start, 1);
    if (is_cmyk) cmyk_to_rgb(row.data(), header.stored.width);
    on_row(row.data());
  }
}

}  // namespace snug::jpeg

// An image's file, or its data URL.

#include "base/error.h"
#include "fuzz/targets.h"
#include "image/resizer.h"

namespace snug::fuzz {

void fuzz_image(std::string_view input) {
  const ImageFile file =
      input.starts_with('d') ? ImageFile::from_data_url("it", input) : ImageFile("it", std::string(input));
  const ImageHeader header = read_image_header(file);
  // Larger ones are only slower.
  if (header.stored.pixels() > 1'000'000 || header.decoding_bytes > 64 * kMiB) return;
  const auto choice = static_cast<uint32_t>(input.size());
  Resizer resizer(header.stored, header.orientation, {1 + choice % 37, 1 + choice % 23},
                  static_cast<Resampling>(1 + choice % 3));
  uint32_t rows = 0;
  decode_image(file, header, [&](const uint8_t* rgb) {
    resizer.add_row(rgb);
    ++rows;
  });
  SNUG_CHECK(rows == header.stored.height);
}

}  // namespace snug::fuzz

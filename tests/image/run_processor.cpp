// Drives an image processor for the end-to-end tests: run_processor FOLDER FILE...
// For each file it prints a line of JSON, and then its views' bytes.

#include <cstdio>
#include <span>

#include "base/error.h"
#include "hardware/machine.h"
#include "image/processor.h"

namespace snug {
namespace {

void print_views(const ImageProcessor& processor, const char* path) {
  const uint64_t before_bytes = resident_bytes();
  const ImageFile file = ImageFile::open(path, 0);
  const ImageHeader header = read_image_header(file);
  const ImageLayout layout = processor.lay_out(path, header.orientation.turned(header.stored));
  const ImageViews views = processor.make_views(file, header, layout);
  const Image& first = *views[0];
  const Json facts =
      Json::Object{{"shape", Json::Array{views.size(), first.height, first.width, 3}},
                   {"mean", Json::Array(first.mean.begin(), first.mean.end())},
                   {"deviation", Json::Array(first.deviation.begin(), first.deviation.end())},
                   {"counted_bytes", kImageLibraryBytes + layout.view_bytes() + layout.working_bytes(header)},
                   {"peak_bytes", peak_resident_bytes() - before_bytes}};
  std::puts(facts.dump().c_str());
  for (const auto& view : views) std::fwrite(view->rgb.data(), 1, view->rgb.size(), stdout);
}

void print_error(const Error& error) {
  std::puts(Json(Json::Object{{"error", error.what()}}).dump().c_str());
}

}  // namespace
}  // namespace snug

int main(int argc, char** argv) {
  try {
    if (argc < 3) snug::refuse("Usage: run_processor FOLDER FILE...");
    const auto processor = snug::ImageProcessor::load(argv[1], std::nullopt);
    for (const char* const path : std::span(argv + 2, argc - 2)) {
      try {
        snug::print_views(*processor, path);
      } catch (const snug::Error& error) {
        snug::print_error(error);
      }
    }
  } catch (const snug::Error& error) {
    snug::print_error(error);
  }
}

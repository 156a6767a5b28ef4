// Each family's choice of sizes, and its tokens around an image. The arithmetic is in the same order as
// transformers', since one rounding decides a size.

#include "image/families.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"

namespace snug {
namespace {

using Sources = ImageProcessor::Sources;

// Beyond any size that is allowed, and small enough to be multiplied by.
uint32_t whole(double value) { return static_cast<uint32_t>(std::clamp(value, 0.0, 1e9)); }

uint32_t read_side(const Config& config, std::string_view key, uint32_t fallback, uint32_t most = 8192) {
  const uint32_t side = config.size(key, fallback);
  if (side > most) config.refuse_value(key, fmt::format("but the limit is {}", most));
  return side;
}

void require_tokens(const Sources& sources, uint32_t least) {
  if (sources.most_tokens < least) {
    refuse("--max-image-tokens is {}, but this model gives an image at least {} tokens. Pass that or more.",
           sources.most_tokens, least);
  }
}

// A token that stands beside an image: the usual one, or else the one whose id is in the config.
class Bracket {
 public:
  Bracket(const Config& model, std::initializer_list<std::string_view> keys, const char* usual)
      : ids_(model.ids(model.spelling(keys))), usual_(usual) {}

  [[nodiscard]] std::string text(const Tokenizer& tokenizer) const {
    const bool is_other =
        !ids_.empty() && ids_[0] < tokenizer.size() && tokenizer.encode(usual_, false).size() > 2;
    return is_other ? tokenizer.bytes_of(ids_[0]) : usual_;
  }

 private:
  std::vector<TokenId> ids_;
  std::string usual_;
};

// Keeps the image's own size, rounded to whole tokens, if its area is within bounds.
class QwenProcessor final : public ImageProcessor {
 public:
  explicit QwenProcessor(const Sources& sources)
      : ImageProcessor(
            sources.settings,
            {Resampling::bicubic, {0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}}),
        side_(read_side(sources.settings, "patch_size", 14) * read_side(sources.settings, "merge_size", 2)),
        most_tokens_(sources.most_tokens),
        most_area_(std::min(read_area(sources.settings, "max_pixels", "longest_edge", 28 * 28 * 1280),
                            most_tokens_ * side_ * side_)),
        least_area_(std::min(read_area(sources.settings, "min_pixels", "shortest_edge", 56 * 56),
                             most_tokens_ * side_ * side_)),
        start_(sources.model, {"vision_start_token_id"}, "<|vision_start|>"),
        end_(sources.model, {"vision_end_token_id"}, "<|vision_end|>") {}

  [[nodiscard]] ImageSpelling spell(const ImageLayout& /*layout*/, const std::string& token,
                                    const Tokenizer& tokenizer) const override {
    return {start_.text(tokenizer) + token + end_.text(tokenizer), token, token};
  }

  // A thin image, and one that is rounded up to the least area, can exceed the most.
  [[nodiscard]] uint32_t most_view_tokens() const override {
    const double most = most_area_ / (side_ * side_);
    const double least = least_area_ / (side_ * side_);
    const double bound =
        std::max({most, std::sqrt(kMostRatio * most), least + std::sqrt((kMostRatio + 3) * least) + 1});
    return std::min(whole(bound), most_tokens_);
  }

 private:
  static constexpr double kMostRatio = 200;

  static double read_area(const Config& settings, std::string_view key, std::string_view newer_key,
                          double usual) {
    const Config size = settings.section("size");
    return settings.positive(key, size.positive(size.spelling({newer_key, key}), usual));
  }

  [[nodiscard]] ImageLayout choose_sizes(const std::string& name, ImageSize upright) const override {
    if (!resizes()) return {{upright}, upright};
    const double width = upright.width;
    const double height = upright.height;
    if (std::max(width, height) / std::min(width, height) > kMostRatio) {
      refuse(
          "{}: the image has {}x{} pixels, but for this model no side may be over {} times the other. Crop "
          "or pad it.",
          name, upright.width, upright.height, kMostRatio);
    }
    double columns = std::nearbyint(width / side_);
    double rows = std::nearbyint(height / side_);
    if (const double area = columns * rows * side_ * side_; area > most_area_) {
      const double shrinking = std::sqrt(width * height / most_area_);
      columns = std::max(1.0, std::floor(width / shrinking / side_));
      rows = std::max(1.0, std::floor(height / shrinking / side_));
    } else if (area < least_area_) {
      const double growth = std::sqrt(least_area_ / (width * height));
      columns = std::ceil(width * growth / side_);
      rows = std::ceil(height * growth / side_);
    }
    if (columns * rows > most_tokens_) {
      (columns > rows ? columns : rows) = std::max(1.0, std::floor(most_tokens_ / std::min(columns, rows)));
    }
    const ImageSize size{whole(columns * side_), whole(rows * side_)};
    return {{size}, size};
  }

  double side_;  // Of a token.
  uint32_t most_tokens_;
  double most_area_;
  double least_area_;
  Bracket start_;
  Bracket end_;
};

// One fixed size. Its processor overrides a config's do_pan_and_scan, so there are no crops.
class Gemma3Processor final : public ImageProcessor {
 public:
  explicit Gemma3Processor(const Sources& sources)
      : ImageProcessor(sources.settings, {Resampling::bilinear}),
        size_(read_size(sources.settings)),
        tokens_(sources.model.size("mm_tokens_per_image", 256)),
        start_(sources.model, {"boi_token_index", "boi_token_id"}, "<start_of_image>"),
        end_(sources.model, {"eoi_token_index", "eoi_token_id"}, "<end_of_image>") {
    require_tokens(sources, tokens_);
  }

  [[nodiscard]] ImageSpelling spell(const ImageLayout& /*layout*/, const std::string& token,
                                    const Tokenizer& tokenizer) const override {
    const std::string start = start_.text(tokenizer);
    return {start, start, "\n\n" + start + token + end_.text(tokenizer) + "\n\n"};
  }
  [[nodiscard]] uint32_t most_view_tokens() const override { return tokens_; }

 private:
  static ImageSize read_size(const Config& settings) {
    if (settings.values()["size"].is_number())
      return {read_side(settings, "size", 0), read_side(settings, "size", 0)};
    return {read_side(settings.section("size"), "width", 224),
            read_side(settings.section("size"), "height", 224)};
  }

  [[nodiscard]] ImageLayout choose_sizes(const std::string& /*name*/, ImageSize upright) const override {
    const ImageSize size = resizes() ? size_ : upright;
    return {{size}, size};
  }

  ImageSize size_;
  uint32_t tokens_;
  Bracket start_;
  Bracket end_;
};

// The largest size of the image's own shape that a budget of tokens allows.
class Gemma4Processor final : public ImageProcessor {
 public:
  explicit Gemma4Processor(const Sources& sources)
      : ImageProcessor(sources.settings, {Resampling::bicubic, {0, 0, 0}, {1, 1, 1}, false}),
        side_(read_side(sources.settings, "patch_size", 16) *
              read_side(sources.settings, "pooling_kernel_size", 3)),
        tokens_(std::min(sources.settings.size("max_soft_tokens", 280), sources.most_tokens)),
        start_(sources.model, {"boi_token_id"}, "<|image>"),
        end_(sources.model, {"eoi_token_id"}, "<image|>") {}

  [[nodiscard]] ImageSpelling spell(const ImageLayout& /*layout*/, const std::string& token,
                                    const Tokenizer& tokenizer) const override {
    return {token, token, start_.text(tokenizer) + token + end_.text(tokenizer)};
  }
  [[nodiscard]] uint32_t most_view_tokens() const override { return tokens_; }

 private:
  [[nodiscard]] ImageLayout choose_sizes(const std::string& /*name*/, ImageSize upright) const override {
    if (!resizes()) return {{upright}, upright};
    const double width = upright.width;
    const double height = upright.height;
    const double scale = std::sqrt(tokens_ * side_ * side_ / (width * height));
    double columns = std::floor(scale * width / side_);
    double rows = std::floor(scale * height / side_);
    if (rows == 0 || columns == 0) {
      const double longer =
          std::min<double>(std::floor(std::max(width, height) / std::min(width, height)), tokens_);
      columns = width > height ? longer : 1;
      rows = width > height ? 1 : longer;
    }
    const ImageSize size{whole(columns * side_), whole(rows * side_)};
    return {{size}, size};
  }

  double side_;  // Of a token.
  uint32_t tokens_;
  Bracket start_;
  Bracket end_;
};

// SmolVLM's too. Scales the longer side to a fixed length, and stretches that to whole tiles.
class Idefics3Processor final : public ImageProcessor {
 public:
  explicit Idefics3Processor(const Sources& sources)
      : ImageProcessor(sources.settings, {Resampling::lanczos}),
        tile_(read_side(sources.settings.section("max_image_size"), "longest_edge", 364)),
        longest_(read_side(sources.settings.section("size"), "longest_edge", 4 * 364, kMostImageSide)),
        splits_(sources.settings.flag("do_image_splitting", true)),
        most_tokens_(sources.most_tokens) {
    if (const Config size = sources.settings.section("size"); size.has("height") && !size.has("longest_edge"))
      fixed_ = {read_side(size, "width", 0), read_side(size, "height", 0)};
    const Config vision = sources.model.section("vision_config");
    const uint32_t side = tile_ / vision.size("patch_size", 32) / sources.model.size("scale_factor", 2);
    tile_tokens_ = side * side;
    require_tokens(sources, tile_tokens_);
  }

  [[nodiscard]] ImageSpelling spell(const ImageLayout& layout, const std::string& token,
                                    const Tokenizer& /*tokenizer*/) const override {
    constexpr std::string_view kEdge = "<fake_token_around_image>";
    std::string text;
    for (uint32_t row = 1; layout.is_tiled() && row <= layout.rows(); ++row) {
      for (uint32_t column = 1; column <= layout.columns(); ++column)
        text += fmt::format("{}<row_{}_col_{}>{}", kEdge, row, column, token);
      text += row < layout.rows() ? "\n" : "\n\n";
    }
    return {token, token, fmt::format("{0}{1}<global-img>{2}{1}", text, kEdge, token)};
  }
  [[nodiscard]] uint32_t most_view_tokens() const override { return tile_tokens_; }
  [[nodiscard]] uint64_t most_pixels(uint64_t view_pixels) const override {
    const uint64_t side = round_up(std::min(longest_, kMostSide), tile_);
    const uint64_t tiles =
        std::min<uint64_t>(side * side / tile_ / tile_, most_tokens_ / std::max(1U, tile_tokens_));
    return (splits_ ? 3 * tiles * tile_ * tile_ : side * side) + view_pixels;
  }

 private:
  static constexpr uint32_t kMostSide = 4096;

  // Sets the longer side, and gives the other what `shorter` makes of its share.
  template <typename Shorter>
  static ImageSize scaled(ImageSize size, uint64_t longer, const Shorter& shorter) {
    const double ratio = static_cast<double>(size.width) / size.height;
    const auto length = static_cast<double>(longer);
    const auto other = [&](double share) { return static_cast<uint32_t>(shorter(whole(share))); };
    return size.width >= size.height ? ImageSize{whole(length), other(length / ratio)}
                                     : ImageSize{other(length * ratio), whole(length)};
  }

  [[nodiscard]] ImageLayout sizes_for(ImageSize size, uint32_t longest) const {
    if (resizes() || longest < longest_) {
      size = scaled(size, longest, [](uint32_t side) { return std::max(1U, side + side % 2); });
      if (std::max(size.width, size.height) > kMostSide)
        size = scaled(size, kMostSide, [](uint32_t side) { return std::max(1U, side); });
      if (fixed_ && longest == longest_) size = *fixed_;
    }
    const ImageSize tile{tile_, tile_};
    if (!splits_) return {{size, tile}, tile};
    const ImageSize stretched = scaled(size, round_up(std::max(size.width, size.height), tile_),
                                       [&](uint32_t side) { return round_up(std::max(1U, side), tile_); });
    return {{size, stretched}, tile};
  }

  [[nodiscard]] ImageLayout choose_sizes(const std::string& /*name*/, ImageSize upright) const override {
    ImageLayout layout = sizes_for(upright, longest_);
    for (uint64_t tiles = ceil_div(longest_, tile_);
         uint64_t{layout.view_count()} * tile_tokens_ > most_tokens_;) {
      if (tiles == 1) return {{layout.view}, layout.view};
      layout = sizes_for(upright, static_cast<uint32_t>(--tiles * tile_));
    }
    return layout;
  }

  uint32_t tile_;
  uint32_t longest_;
  std::optional<ImageSize> fixed_;
  bool splits_;
  uint32_t most_tokens_;
  uint32_t tile_tokens_;
};

}  // namespace

std::unique_ptr<const ImageProcessor> make_processor(const Sources& sources) {
  const std::string type = sources.model.text("model_type", "");
  const std::string named = sources.settings.text("image_processor_type", "");
  const auto is_named = [&](std::string_view prefix) { return named.empty() || named.starts_with(prefix); };
  if (type.starts_with("qwen") && is_named("Qwen")) return std::make_unique<QwenProcessor>(sources);
  if (type == "gemma3" && (is_named("Gemma3") || is_named("SiglipImage")))
    return std::make_unique<Gemma3Processor>(sources);
  if (type.starts_with("gemma4") && is_named("Gemma4")) return std::make_unique<Gemma4Processor>(sources);
  if ((type == "idefics3" || type == "smolvlm") && (is_named("Idefics3") || is_named("SmolVLM")))
    return std::make_unique<Idefics3Processor>(sources);
  sources.settings.refuse_value("image_processor_type",
                                fmt::format("which is not supported for the model type '{}'", type));
}

}  // namespace snug

#pragma once

#include <optional>
#include <string>

#include "base/byte_size.h"
#include "base/byte_stream.h"
#include "base/json.h"
#include "server/batch/digest.h"

// The lines of a batch's input, in the form of OpenAI's Batch API.
namespace snug::server::batch {

inline constexpr uint64_t kMostLineBytes = 6400 * kKiB;
inline constexpr uint64_t kMostCustomIdBytes = 1024;

// Why a line gets no answer. The codes are OpenAI's where it has one.
struct LineError {
  std::string code;
  std::string message;
  std::string parameter;
  bool is_of_limits = false;  // It is beyond one of the Limits, which follow the plan.
};

// Gives the lines that are not blank, without the space around them.
class LineReader {
 public:
  struct Line {
    uint64_t number;        // From 1.
    std::string_view text;  // Valid until the next call.
    bool is_cut;            // It went on beyond the limit.
  };

  // `text` must outlive it.
  explicit LineReader(ByteStream& text, size_t most_bytes = kMostLineBytes);
  std::optional<Line> next();

 private:
  ByteStream& text_;
  size_t most_bytes_;
  std::string_view unread_;
  std::string line_;
  uint64_t number_ = 0;
};

// Requests that sort side by side have the longest prefixes in common.
struct OrderKey {
  uint32_t setting = 0;  // A hash of the route, the model, the tools and the like.
  // Lower for a longer answer, which should start sooner, lest it run alone at the end.
  uint32_t lateness = 0;
  std::array<uint16_t, 24> prefixes{};  // Hashes of ever longer starts of the prompt.

  auto operator<=>(const OrderKey&) const = default;
};

// What can be told of a line before there is a model. The figures only guide the plan and the order: the
// route's own preparer is what reads the body.
struct Survey {
  std::optional<std::string> custom_id;  // Even of a damaged line, if it comes before the damage.
  std::optional<LineError> error;
  OrderKey order;
  uint32_t sequences = 0;      // That it generates.
  uint64_t prompt_tokens = 0;  // Of all its prompts, roughly.
  bool has_images = false;
  uint64_t longest_prompt = 0;  // A bound.
  std::optional<uint32_t> most_new_tokens;
};

// Holds no more of the line than its longest string.
Survey survey(const LineReader::Line& line);

// The whole of a line in which survey() found no error. Throws LineError.
Json parse_request(std::string_view text, size_t most_values);

}  // namespace snug::server::batch

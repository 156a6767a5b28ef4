#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "text/loading/settings.h"
#include "text/pipeline/workspace.h"

namespace snug {

// What the Metaspace pre-tokenizer and decoder have in common.
struct Metaspace {
  enum class Prepend { always, first, never };

  explicit Metaspace(const Settings& step);

  std::string marker;  // Stands for a space.
  Prepend prepend = Prepend::always;
};

// Cuts normalised text into the words that the model sees, one at a time.
class PreTokenizer {
 public:
  using WordVisitor = std::function<void(std::string_view word)>;

  void add_steps(const Settings& description);

  // Words are never empty.
  void for_each_word(Piece piece, Workspace& workspace, const WordVisitor& visit) const;
  [[nodiscard]] uint64_t pattern_bytes() const { return pattern_bytes_; }

 private:
  enum class Behavior { removed, isolated, contiguous, merged_with_previous, merged_with_next };
  struct Rest;
  using Step = std::function<void(Piece piece, const Rest& rest)>;

  static Behavior read_behavior(const Settings& step);
  void add_step(const Settings& step);
  void add_split(const Regex& pattern, Behavior behavior, bool invert = false);
  void add_bert();
  void add_byte_level(const Settings& step);
  void add_metaspace(const Settings& step);

  std::vector<Step> steps_;
  uint64_t pattern_bytes_ = 0;
};

}  // namespace snug

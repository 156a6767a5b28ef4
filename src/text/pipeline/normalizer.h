#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "text/loading/settings.h"
#include "text/pipeline/character_map.h"
#include "text/pipeline/workspace.h"

namespace snug {

// Rewrites text before it is cut into words.
class Normalizer {
 public:
  void add_steps(const Settings& description);
  void add_character_map(CharacterMap map);

  // The result is valid until the next call with this workspace.
  [[nodiscard]] Piece apply(Piece piece, Workspace& workspace) const;
  [[nodiscard]] bool changes_nothing() const { return steps_.empty(); }
  [[nodiscard]] uint64_t pattern_bytes() const { return pattern_bytes_; }
  [[nodiscard]] uint64_t map_bytes() const { return map_bytes_; }

 private:
  // Appends the new text to the output, and clears starts_input if it drops the start.
  using Step = std::function<void(Piece& piece, Workspace& workspace, ScratchText& output)>;

  void add_step(const Settings& step);
  void add_normal_form(NormalForm form);
  void add_lowercase();
  void add_bert(const Settings& step);
  void add_replace(const Settings& step);
  void add_strip(const Settings& step);

  std::vector<Step> steps_;
  uint64_t pattern_bytes_ = 0;
  uint64_t map_bytes_ = 0;
};

}  // namespace snug

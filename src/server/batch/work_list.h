#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "api/planning/sizing.h"
#include "server/batch/external_sorter.h"
#include "server/batch/output_file.h"

namespace snug::server::batch {

// A line of the input that the output lacks.
struct Task {
  ResultId id;
  uint64_t line = 0;
  std::optional<std::string> custom_id;
  std::optional<LineError> error;
  std::string text;  // Empty if there is an error.
};

// What is left to do, in the order to do it in. It lies in scratch files beside the output, so an input of
// any size takes the same memory.
class WorkList {
 public:
  struct Counts {
    uint64_t lines = 0;
    uint64_t lines_with_images = 0;
    uint64_t earlier_completed = 0;
    uint64_t earlier_failed = 0;
  };

  // Reads all the input and the output. Refuses an output that answers anything else, or that another `model`
  // wrote; see identity_of(). `usual_new_tokens` is the longest answer to a request that sets no limit.
  WorkList(ByteStream& input, const std::string& source, OutputFile& output, std::string_view model,
           uint32_t usual_new_tokens, size_t sorting_bytes = kSortingBytes);

  [[nodiscard]] const Counts& counts() const { return counts_; }
  // Of all that next() gives.
  [[nodiscard]] uint64_t size() const { return in_order_.size(); }
  [[nodiscard]] Backlog backlog() const;
  // A line of more than `most_bytes` is not read, and gets an error.
  std::optional<Task> next(uint64_t most_bytes);

 private:
  // One line, as it is sorted three times: to find repeats, to find what is done, and to be run.
  struct Record {
    OrderKey order;
    Digest key{};
    bool is_bad = false;
    uint64_t line = 0;
    Digest request{};
    uint64_t first_line = 0;  // That has its custom_id, if that is another.
    uint64_t offset_bytes = 0;
    uint32_t note_bytes = 0;  // Its custom_id and error, as JSON. Its text follows.
    uint32_t text_bytes = 0;
  };
  struct ByKey : Record {
    bool operator<(const ByKey& other) const {
      return std::tie(key, is_bad, line) < std::tie(other.key, other.is_bad, other.line);
    }
  };
  struct ByOrder : Record {
    // Errors come first, so that they are seen at once.
    bool operator<(const ByOrder& other) const {
      return std::tie(other.is_bad, order, line) < std::tie(is_bad, other.order, other.line);
    }
  };

  void read_input(ByteStream& input, ExternalSorter<ByKey>& by_custom_id);
  void measure(const Survey& found);
  static void mark_repeats(ExternalSorter<ByKey>& by_custom_id, ExternalSorter<ByKey>& by_request);

  uint32_t model_;
  uint32_t usual_new_tokens_;
  ScratchFile texts_;
  ExternalSorter<ByOrder> in_order_;
  Counts counts_;
  // Of all the input, so that a run that resumes has the same context.
  uint64_t sequences_ = 0;
  uint64_t prompt_tokens_ = 0;
  uint64_t new_tokens_ = 0;
  uint64_t reserved_tokens_ = 0;
  uint64_t longest_tokens_ = 0;
};

}  // namespace snug::server::batch

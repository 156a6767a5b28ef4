#pragma once

#include <algorithm>
#include <optional>
#include <type_traits>
#include <vector>

#include "base/byte_size.h"
#include "server/batch/scratch_file.h"

namespace snug::server::batch {

inline constexpr uint64_t kSortingBytes = 2 * kMiB;

// Sorts more records than memory holds: each full buffer is sorted and written to a scratch file, and these
// runs are then merged through the same buffer. It grows only once there are more runs than it has records.
template <typename Record>
class ExternalSorter {
  static_assert(std::is_trivially_copyable_v<Record>);

 public:
  explicit ExternalSorter(std::string folder, size_t buffer_bytes = kSortingBytes)
      : folder_(std::move(folder)), run_records_(std::max<size_t>(1, buffer_bytes / sizeof(Record))) {
    buffer_.reserve(run_records_);
  }

  [[nodiscard]] uint64_t size() const { return size_; }

  // Only before the first next().
  void add(const Record& record) {
    if (buffer_.size() == run_records_) write_run();
    buffer_.push_back(record);
    ++size_;
  }

  // The least that is left.
  std::optional<Record> next() {
    if (!std::exchange(is_merging_, true)) start_merging();
    if (runs_.empty()) return std::nullopt;
    std::ranges::pop_heap(runs_, comes_later());
    Run& run = runs_.back();
    const Record record = buffer_[run.head++];
    if (run.head == run.tail && !refill(run)) {
      runs_.pop_back();
    } else {
      std::ranges::push_heap(runs_, comes_later());
    }
    return record;
  }

 private:
  struct Run {
    size_t start;  // Of its share of the buffer,
    size_t head;   // and of what is left there.
    size_t tail;
    uint64_t unread;  // Its first record that is still in the file.
    uint64_t end;
  };

  [[nodiscard]] auto comes_later() const {
    return [this](const Run& one, const Run& other) { return buffer_[other.head] < buffer_[one.head]; };
  }

  void write_run() {
    if (!file_) file_.emplace(folder_);
    std::sort(buffer_.begin(), buffer_.end());
    file_->append({reinterpret_cast<const char*>(buffer_.data()), buffer_.size() * sizeof(Record)});
    buffer_.clear();
  }

  void start_merging() {
    if (!file_) {
      std::sort(buffer_.begin(), buffer_.end());
      if (size_ > 0) runs_.push_back({0, 0, buffer_.size(), 0, 0});
      return;
    }
    write_run();
    const uint64_t run_count = (size_ + run_records_ - 1) / run_records_;
    share_ = std::max<size_t>(1, run_records_ / run_count);
    buffer_.resize(share_ * run_count);
    for (uint64_t first = 0; first < size_; first += run_records_) {
      runs_.push_back({runs_.size() * share_, 0, 0, first, std::min(size_, first + run_records_)});
      refill(runs_.back());
    }
    std::ranges::make_heap(runs_, comes_later());
  }

  bool refill(Run& run) {
    const size_t count = std::min<uint64_t>(share_, run.end - run.unread);
    if (count == 0) return false;
    file_->read(run.unread * sizeof(Record), &buffer_[run.start], count * sizeof(Record));
    run.head = run.start;
    run.tail = run.start + count;
    run.unread += count;
    return true;
  }

  std::string folder_;
  size_t run_records_;
  uint64_t size_ = 0;
  std::vector<Record> buffer_;
  std::optional<ScratchFile> file_;
  bool is_merging_ = false;
  size_t share_ = 0;
  std::vector<Run> runs_;  // A heap.
};

}  // namespace snug::server::batch

#include "base/write_watch.h"

#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <map>

namespace snug {
namespace {

// It leads to the open file, whatever has become of its name.
std::array<char, 32> link_to(const InputFile& file) {
  std::array<char, 32> link{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", file.descriptor());
  return link;
}

size_t hash_of_name(const InputFile& file) {
  std::array<char, PATH_MAX> name{};
  const ssize_t bytes = readlink(link_to(file).data(), name.data(), name.size());
  return std::hash<std::string_view>()({name.data(), static_cast<size_t>(std::max<ssize_t>(bytes, 0))});
}

// Whether every write to it passes through this kernel.
bool is_on_local_disk(const InputFile& file) {
  constexpr uint32_t kZfsMagic = 0x2fc12fc1;
  constexpr uint32_t kLocalKinds[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                      F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC,
                                      kZfsMagic};
  struct statfs disk{};
  return fstatfs(file.descriptor(), &disk) == 0 &&
         std::ranges::count(kLocalKinds, static_cast<uint32_t>(disk.f_type)) > 0;
}

bool has_same_attributes(const FileStamp& one, const FileStamp& other) {
  return one.links == other.links && one.mode == other.mode && one.user == other.user &&
         one.group == other.group;
}

}  // namespace

// The process's one inotify queue: a user may have only 128, and a model may have more files than that.
class WriteWatch::Notifier {
 public:
  static Notifier& instance() {
    static Notifier notifier;
    return notifier;
  }

  int watch(const InputFile& file) {
    const std::lock_guard lock(mutex_);
    const int number = inotify_add_watch(queue_.number(), link_to(file).data(), IN_MODIFY | IN_CLOSE_WRITE);
    events_.try_emplace(number);
    return number;
  }

  Events events_of(int number) {
    const std::lock_guard lock(mutex_);
    // An event of a file, unlike a folder's, has no name after it.
    for (inotify_event event{}; read(queue_.number(), &event, sizeof event) > 0;) {
      for (auto& [watched, events] : events_) {
        const bool is_its = watched == event.wd;
        if ((event.mask & IN_Q_OVERFLOW) != 0 || (is_its && (event.mask & IN_MODIFY) != 0)) ++events.writes;
        if (is_its && (event.mask & IN_CLOSE_WRITE) != 0) ++events.closes;
      }
    }
    return events_.at(number);
  }

 private:
  Descriptor queue_{inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
  std::mutex mutex_;
  std::map<int, Events> events_;
};

WriteWatch::WriteWatch(const InputFile& file, const FileStamp& seen)
    : file_(file),
      watch_(Notifier::instance().watch(file)),
      stamp_(seen),
      events_(Notifier::instance().events_of(watch_)),
      name_hash_(hash_of_name(file)) {
  // Nothing watched the file between `seen` and now, so that time is judged by the stamp alone.
  if (!was_written()) sees_all_writes_ = watch_ >= 0 && is_on_local_disk(file);
}

bool WriteWatch::was_written() {
  const std::lock_guard lock(mutex_);
  if (was_written_) return true;
  // In this order: a write moves the stamp before it changes a byte, and its event is queued before the
  // writer can put the stamp back.
  const FileStamp stamp = file_.stamp();
  const Events events = Notifier::instance().events_of(watch_);
  was_written_ = stamp.size_bytes != stamp_.size_bytes || stamp.modified != stamp_.modified ||
                 events.writes != events_.writes;
  if (stamp.changed != stamp_.changed) {
    const size_t name_hash = hash_of_name(file_);
    const bool is_accounted_for = name_hash != name_hash_ || !has_same_attributes(stamp, stamp_);
    // A write through a mapping has no event of its own.
    if (events.closes != events_.closes || !(sees_all_writes_ || is_accounted_for)) was_written_ = true;
    name_hash_ = name_hash;
    stamp_ = stamp;
  }
  events_ = events;
  return was_written_;
}

}  // namespace snug

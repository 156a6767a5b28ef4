#include "checkpoint/archive/tar_index.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"

namespace snug {
namespace {

using Kind = TarMember::Kind;

constexpr size_t kMostPathBytes = 4096;
constexpr int kMostLinksInPath = 40;

bool is_clutter(std::string_view name) {
  for (const char* folder : {"__MACOSX", ".git", "__pycache__", "site-packages", "node_modules"}) {
    if (name == folder) return true;
  }
  return name.starts_with("._");
}

bool is_source_code(std::string_view name) {
  return name.ends_with(".py") || name.ends_with(".pyi") || name.ends_with(".h");
}

std::vector<std::string_view> steps_of(std::string_view path) {
  std::vector<std::string_view> steps = split(path, '/');
  std::erase_if(steps, [](std::string_view step) { return step.empty() || step == "."; });
  return steps;
}

}  // namespace

TarIndex::TarIndex(std::string source) : source_(std::move(source)) { store({.kind = Kind::folder}); }

const TarMember* TarIndex::add(TarMember member) {
  const auto refuse_name = [&](std::string_view fault) {
    refuse("{}: '{}' {}. Pack the model again from inside its folder: tar -czhf ../model.tar.gz .", source_,
           printable(member.name), fault);
  };
  if (member.name.size() > kMostPathBytes || member.link.size() > kMostPathBytes) {
    refuse_name(fmt::format("has a path of over {} bytes", kMostPathBytes));
  }
  const std::vector<std::string_view> steps = steps_of(member.name);
  if (steps.empty()) return nullptr;  // The top folder, which Python's tarfile may call "/".
  if (member.name.starts_with('/') || std::find(steps.begin(), steps.end(), "..") != steps.end()) {
    refuse_name("leads outside the archive's folder");
  }
  std::string name;
  for (const std::string_view step : steps) {
    const auto above = members_.find(name);
    if (above == members_.end()) {
      store({.kind = Kind::folder, .name = name});
    } else if (above->second.kind != Kind::folder) {
      refuse_name("lies behind a link or a file, and may lead outside the archive's folder");
    }
    if (is_clutter(step)) return nullptr;
    name = join_path(name, step);
  }
  if (member.kind != Kind::folder && is_source_code(name)) return nullptr;

  if (member.kind == Kind::hard_link && !member.link.starts_with('/')) {
    std::string target;
    for (const std::string_view step : steps_of(member.link)) target = join_path(target, step);
    const auto found = members_.find(target);
    if (found != members_.end() && found->second.kind != Kind::folder) member = found->second;
  }
  member.name = std::move(name);
  return store(std::move(member));
}

const TarMember* TarIndex::store(TarMember member) {
  constexpr uint64_t kNodeBytes = 200;
  memory_bytes_ += kNodeBytes + 2 * member.name.size() + member.link.size();
  if (memory_bytes_ > kMostMemoryBytes) {
    refuse(
        "{}: the archive holds too many files (over {}). Pack only the model's own, or unpack it yourself.",
        source_, members_.size());
  }
  TarMember& stored = members_[member.name];
  stored = std::move(member);
  return &stored;
}

const TarMember* TarIndex::walk(const TarMember* from, std::string_view path, int& links_left) const {
  for (const std::string_view step : steps_of(path)) {
    const std::string& folder = from->name;
    if (from->kind != Kind::folder || (step == ".." && folder.empty())) return nullptr;
    const std::string parent = folder.find('/') == std::string::npos ? "" : folder_of(folder);
    const auto found = members_.find(step == ".." ? parent : join_path(folder, step));
    if (found == members_.end()) return nullptr;
    const TarMember& member = found->second;
    const bool follows =
        member.kind == Kind::symbolic_link && !member.link.starts_with('/') && links_left-- > 0;
    const TarMember* const target = follows ? walk(from, member.link, links_left) : nullptr;
    from = target != nullptr ? target : &member;
  }
  return from;
}

const TarMember* TarIndex::find(std::string_view path) const {
  int links_left = kMostLinksInPath;
  return walk(&members_.begin()->second, path, links_left);
}

bool TarIndex::is_folder(std::string_view path) const {
  const TarMember* const member = find(path);
  return member != nullptr && member->kind == Kind::folder;
}

bool TarIndex::is_file(std::string_view path) const { return find(path) != nullptr && !is_folder(path); }

const TarMember& TarIndex::file(std::string_view path) const {
  const TarMember* const member = find(path);
  if (member != nullptr && member->kind == Kind::file) return *member;
  const std::string shown = join_path(source_, printable(path));
  if (member == nullptr) refuse("{}: the archive holds no such file. Check the path.", shown);
  if (member->kind == Kind::symbolic_link || member->kind == Kind::hard_link) {
    refuse(
        "{}: this is a link to '{}', which is outside the archive or missing from it. Pack the model again "
        "with 'tar -h', which stores the files that links lead to.",
        shown, printable(member->link));
  }
  if (member->kind == Kind::sparse_file) {
    refuse("{}: this was packed as a sparse file. Pack the model again without --sparse, or unpack it.",
           shown);
  }
  refuse("{}: this is not a regular file. Check the path.", shown);
}

std::vector<std::string> TarIndex::list(std::string_view folder) const {
  if (!is_folder(folder)) {
    refuse("{}: the archive holds no such folder. Check the path.", join_path(source_, printable(folder)));
  }
  const std::string prefix = join_path(find(folder)->name, "");
  std::vector<std::string> names;
  for (auto at = members_.upper_bound(prefix); at != members_.end() && at->first.starts_with(prefix); ++at) {
    if (at->first.find('/', prefix.size()) == std::string::npos) names.push_back(name_of(at->first));
  }
  return names;
}

}  // namespace snug

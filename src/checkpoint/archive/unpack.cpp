// The cache holds, for each archive, unpacked/NAME-HASH_OF_PATH/ with:
//   lock      held by whoever changes the rest
//   work/     only while unpacking, or after a crash
//   VERSION/  the model, which comes into being by one rename

#include "checkpoint/archive/unpack.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "base/disk.h"
#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/archive/packed_tree.h"
#include "checkpoint/cache_room.h"
#include "checkpoint/file_format.h"
#include "checkpoint/model_folder.h"
#include "checkpoint/modules.h"
#include "checkpoint/weight_set.h"

namespace snug {
namespace {

using archive::fail_to_write;

// Raise it when a model comes to need more of an archive's files.
constexpr int kLayoutVersion = 3;
constexpr const char* kLockName = "lock";
constexpr const char* kWorkName = "work";
constexpr const char* kReceiptName = ".receipt";

// 64-bit FNV-1a, which, unlike std::hash, is the same in every build.
std::string hash_of(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ uint8_t(byte)) * 0x100000001b3;
  return fmt::format("{:016x}", hash);
}

// Times can be coarse, so both ends count too. The last bytes are gzip's checksum of the content.
std::string version_of(const InputFile& file) {
  const uint64_t bytes = std::min(file.size_bytes(), 4 * kKiB);
  return hash_of(fmt::format("{} {} {}{}", kLayoutVersion, file.version(), file.read(0, bytes),
                             file.read(file.size_bytes() - bytes, bytes)));
}

std::string place_name_for(const PathThroughFile& path) {
  constexpr size_t kMostNameBytes = 200;
  std::array<char, PATH_MAX> real{};
  std::string whole = realpath(path.file.c_str(), real.data()) != nullptr ? real.data() : path.file;
  for (const std::string_view step : split(path.rest, '/')) {
    if (!step.empty()) whole = join_path(whole, step);
  }
  const std::string name = name_of(path.file);
  return fmt::format("{}-{}", name.size() <= kMostNameBytes ? name : "model", hash_of(whole));
}

// Every name and size below the folder.
std::string describe_contents(const std::string& folder) {
  std::string contents;
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with('.')) continue;
    const std::string path = join_path(folder, name);
    contents += is_folder(path) ? fmt::format("{}/ {{\n{}}}\n", name, describe_contents(path))
                                : fmt::format("{} {}\n", name, InputFile(path).size_bytes());
  }
  return contents;
}

// Someone short of space may have deleted part of it.
bool is_whole(const std::string& model) {
  const std::optional<std::string> receipt = try_read_file(join_path(model, kReceiptName));
  return receipt && *receipt == describe_contents(model);
}

void empty_place(const std::string& place) {
  for (const std::string& name : list_folder(place)) {
    if (name != kLockName) remove_tree(join_path(place, name));
  }
}

uint64_t bytes_below(const std::string& folder) {
  uint64_t bytes = 0;
  for (const std::string& name : list_folder(folder)) {
    const std::string path = join_path(folder, name);
    bytes += is_folder(path) ? bytes_below(path) : InputFile(path).size_bytes();
  }
  return bytes;
}

// The lock lasts as long as the descriptor, or the process.
Descriptor wait_for_lock(const std::string& place, const std::string& archive, Reporter& reporter) {
  // The archive may be private, and its content must not be less so.
  if (!make_folders(folder_of(place)) || (mkdir(place.c_str(), 0700) != 0 && errno != EEXIST)) {
    fail_to_write(place);
  }
  Descriptor lock(open(join_path(place, kLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock) fail_to_write(place);
  if (flock(lock.number(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) reporter.note(archive + ": waiting for another process that is unpacking it.");
  while (flock(lock.number(), LOCK_EX) != 0) {
    if (errno == EINTR) continue;
    fail("{}: cannot be locked: {}. Set SNUG_CACHE to a folder on a local disk.", place,
         describe_errno(errno));
  }
  return lock;
}

// Of any archive, as the one that was interrupted may never be run again.
void remove_abandoned_work(const std::string& unpacked) {
  if (access(unpacked.c_str(), R_OK | W_OK) != 0) return;
  for (const std::string& name : list_folder(unpacked)) {
    const std::string place = join_path(unpacked, name);
    if (!is_folder(join_path(place, kWorkName)) || !is_file(join_path(place, kLockName))) continue;
    if (const auto lock = try_lock(join_path(place, kLockName))) remove_tree(join_path(place, kWorkName));
  }
}

void unpack_into(const std::string& draft, const InputFile& file, const std::string& rest,
                 Reporter& reporter) {
  const std::string work = folder_of(draft);
  const auto free_bytes = [&] { return find_cache_room(work).free_bytes; };
  archive::PackedTree tree(file, work, free_bytes, reporter);

  const std::string top = rest.empty() ? file.path() : join_path(file.path(), rest);
  const bool names_weights = tree.has_file(top) && name_of(top) != "config.json";
  const std::string folder = tree.has_file(top) ? folder_of(top) : require_model_folder(tree, top);
  std::vector<std::string> names = find_settings_files(tree, folder);
  const bool has_model = !is_only_adapter(tree, folder);
  const WeightSet weights = has_model ? find_weight_set(tree, names_weights ? top : folder) : WeightSet();
  if (has_model && std::ranges::count(names, "config.json") == 0 && !is_gguf_name(weights.entry)) {
    refuse("{}: there is no config.json beside the weights. Pack the model again, with its config.", folder);
  }
  for (const std::string& name : choose_module_files(read_modules(tree, folder), [&](const std::string& one) {
         return tree.has_file(join_path(folder, one));
       }))
    names.push_back(name);
  if (is_index_name(weights.entry)) names.push_back(weights.entry);
  names.insert(names.end(), weights.shards.begin(), weights.shards.end());
  if (const std::string adapter = find_adapter(tree, folder);
      !adapter.empty() && !is_gguf_name(weights.entry))
    names.push_back(find_adapter_weights(tree, adapter).substr(join_path(folder, "").size()));
  if (has_code_folder(tree, file.path(), folder) && !make_folders(join_path(draft, "code"))) {
    fail_to_write(draft);
  }
  tree.extract(folder, names, draft);
}

}  // namespace

std::string find_cache_folder() {
  if (const auto folder = environment_variable("SNUG_CACHE")) return *folder;
  if (const auto folder = environment_variable("XDG_CACHE_HOME")) return join_path(*folder, "snug");
  if (const auto home = environment_variable("HOME")) return join_path(*home, ".cache/snug");
  const passwd* const user = getpwuid(getuid());
  if (user == nullptr) fail("there is no home folder for snug's cache. Set SNUG_CACHE to a folder.");
  return join_path(user->pw_dir, ".cache/snug");
}

std::string unpack_model(const PathThroughFile& path, const std::string& cache_folder, Reporter& reporter) {
  const InputFile file(path.file);
  const std::string unpacked = join_path(cache_folder, "unpacked");
  const std::string place = join_path(unpacked, place_name_for(path));
  const std::string version = version_of(file);
  std::string model = join_path(place, version);
  remove_abandoned_work(unpacked);
  if (is_whole(model)) return model;
  const Descriptor lock = wait_for_lock(place, path.file, reporter);
  if (is_whole(model)) return model;

  empty_place(place);
  reporter.note(fmt::format("{}: unpacking it, once, into {}", path.file, model));
  if (find_cache_room(place).is_in_ram) {
    reporter.warn(cache_folder +
                  " is held in RAM (tmpfs), so the unpacked model takes memory outside the budget. To avoid "
                  "that, set SNUG_CACHE to a folder on a disk.");
  }
  const std::string work = join_path(place, kWorkName);
  const std::string draft = join_path(work, "model");
  try {
    if (!make_folders(draft)) fail_to_write(draft);
    unpack_into(draft, file, path.rest, reporter);
    if (version_of(file) != version) {
      fail("{}: it changed while being unpacked. Wait until it is complete, then try again.", path.file);
    }
    UncachedWriter receipt(join_path(draft, kReceiptName), kMiB, fail_to_write);
    receipt.append(describe_contents(draft));
    receipt.finish();
    if (std::rename(draft.c_str(), model.c_str()) != 0) fail_to_write(model);
  } catch (...) {
    remove_tree(work);
    throw;
  }
  remove_tree(work);
  return model;
}

std::vector<UnpackedModel> list_unpacked_models(const std::string& cache_folder) {
  const std::string unpacked = join_path(cache_folder, "unpacked");
  std::vector<UnpackedModel> models;
  if (!is_folder(unpacked)) return models;
  for (const std::string& name : list_folder(unpacked)) {
    const std::string place = join_path(unpacked, name);
    // Another user's is closed to us.
    const uint64_t bytes = is_folder(place) && access(place.c_str(), R_OK) == 0 ? bytes_below(place) : 0;
    if (bytes > 0) models.push_back({name, place, bytes});
  }
  return models;
}

void remove_unpacked_model(const UnpackedModel& model) {
  const std::optional<Descriptor> lock = try_lock(join_path(model.folder, kLockName));
  if (!lock) fail("{}: another process is unpacking it. Stop that, and try again.", model.name);
  empty_place(model.folder);
  if (bytes_below(model.folder) > 0)
    fail("{}: cannot be removed. Check the folder's permissions.", model.folder);
}

}  // namespace snug

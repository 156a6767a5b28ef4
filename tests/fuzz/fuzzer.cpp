// libFuzzer's entry. SNUG_FUZZ_TARGET names the target, and TMPDIR where its files go.

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>

#include "base/disk.h"
#include "base/error.h"
#include "base/string_util.h"
#include "fuzz/targets.h"

namespace snug::fuzz {

const std::string& scratch_folder() {
  static const std::string folder =
      fmt::format("{}/snug-fuzz-{}", environment_variable("TMPDIR").value_or("/tmp"), getpid());
  return folder;
}

std::string write_file(std::string_view name, std::string_view content, uint64_t zero_bytes) {
  std::string path = join_path(scratch_folder(), name);
  SNUG_CHECK(make_folders(folder_of(path)));
  std::ofstream(path) << content;
  SNUG_CHECK(truncate(path.c_str(), static_cast<off_t>(content.size() + zero_bytes)) == 0);
  return path;
}

}  // namespace snug::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace fuzz = snug::fuzz;
  static const auto target =
      std::map<std::string, void (*)(std::string_view)>{
          {"safetensors", fuzz::fuzz_safetensors},
          {"pytorch", fuzz::fuzz_pytorch},
          {"gguf", fuzz::fuzz_gguf},
          {"config", fuzz::fuzz_config},
          {"pooling", fuzz::fuzz_pooling},
          {"tokenizer", fuzz::fuzz_tokenizer},
          {"jinja", fuzz::fuzz_jinja},
          {"schema", fuzz::fuzz_schema},
          {"answer", fuzz::fuzz_answer},
          {"request", fuzz::fuzz_request},
          {"batch", fuzz::fuzz_batch},
          {"image", fuzz::fuzz_image},
          {"adapter", fuzz::fuzz_adapter},
          {"log", fuzz::fuzz_log},
      }
          .at(snug::environment_variable("SNUG_FUZZ_TARGET").value_or(""));
  try {
    target({reinterpret_cast<const char*>(data), size});
  } catch (const snug::Error& error) {
    SNUG_CHECK(*error.what() != '\0');
  }
  snug::remove_tree(fuzz::scratch_folder());
  return 0;
}

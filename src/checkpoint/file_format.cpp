#include "checkpoint/file_format.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/archive/tar_reader.h"
#include "checkpoint/gguf/labels.h"

namespace snug {
namespace {

using Words = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view name, Words starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return name.starts_with(start); });
}

bool ends_with_any(std::string_view name, Words endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); });
}

bool has_weights_extension(std::string_view name) {
  return ends_with_any(name, {".safetensors", ".bin", ".pt", ".pth"});
}

}  // namespace

FileFormat detect_format(const InputFile& file) {
  file.refuse_lfs_pointer();
  const std::string start = file.read(0, std::min(file.size_bytes(), TarReader::kBlockBytes));
  if (TarReader::is_header(start)) return FileFormat::tar;
  // Its first four bytes are a length, which may look like any signature.
  if (start.size() > 8 && start.compare(4, 5, "\0\0\0\0{", 5) == 0) return FileFormat::safetensors;
  if (start.starts_with("PK\3\4")) return FileFormat::zip;
  if (start.starts_with("\x1f\x8b")) return FileFormat::gzip;
  if (starts_with_any(start, {"\x80\2", "\x80\3", "\x80\4", "\x80\5"})) return FileFormat::pickle;
  if (start.starts_with("GGUF")) return FileFormat::gguf;

  for (const auto& [signature, name] :
       {std::pair{"BZh", "bzip2"}, {"\3757zXZ", "xz"}, {"\x28\xb5\x2f\xfd", "Zstandard"}}) {
    if (start.starts_with(signature)) {
      refuse("{}: it is compressed with {}, and snug reads only gzip. Decompress it, and give the .tar file.",
             file.path(), name);
    }
  }
  return FileFormat::unknown;
}

bool is_archive_name(std::string_view name) {
  return ends_with_any(to_lower(name), {".tar.gz", ".tgz", ".tar"});
}

bool is_gguf_name(std::string_view name) {
  const std::string lower = to_lower(name);
  const bool is_calibration = lower.starts_with("imatrix") || lower.ends_with("imatrix.gguf");
  return lower.ends_with(".gguf") && !lower.starts_with('.') && lower.find("mmproj") == std::string::npos &&
         !(is_calibration && gguf::label_of(lower).empty());
}

bool is_weights_name(std::string_view name) {
  if (is_gguf_name(name)) return true;
  const std::string lower = to_lower(name);
  const bool is_training_state =
      starts_with_any(lower, {"optimizer", "scheduler", "scaler", "sampler", "training_args", "rng_state",
                              "random_states", "custom_checkpoint"}) ||
      lower.ends_with("optim_states.pt");
  return has_weights_extension(lower) && !lower.starts_with('.') && !is_training_state &&
         !is_adapter_name(lower) && foreign_format_of(lower).empty();
}

bool is_index_name(std::string_view name) { return to_lower(name).ends_with(".index.json"); }

bool is_adapter_name(std::string_view name) {
  const std::string lower = to_lower(name);
  return lower == "adapter_config.json" ||
         (lower.starts_with("adapter_model") && has_weights_extension(lower));
}

std::string_view foreign_format_of(std::string_view name) {
  const std::string lower = to_lower(name);
  if (lower.starts_with('.')) return "";
  if (lower.ends_with(".bin") && lower.find("ggml") != std::string::npos) return "GGML";
  if (lower.ends_with(".onnx")) return "ONNX";
  if (ends_with_any(lower, {".h5", ".keras", ".tflite", "saved_model.pb", ".ckpt.index"}))
    return "TensorFlow";
  if (lower.ends_with(".msgpack")) return "Flax";
  if (lower.starts_with("openvino_")) return "OpenVINO";
  return "";
}

void refuse_foreign_format(std::string_view path, std::string_view format) {
  refuse(
      "{}: these weights are in {} format, which snug does not read. Get the model's safetensors, GGUF or "
      "PyTorch "
      "files, or give its Hub id.",
      path, format);
}

}  // namespace snug

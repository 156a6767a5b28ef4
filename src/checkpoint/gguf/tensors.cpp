#include "checkpoint/gguf/tensors.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/string_util.h"
#include "checkpoint/gguf/metadata.h"
#include "encoding/integers.h"

namespace snug::gguf {
namespace {

constexpr uint64_t kMostNameBytes = 128;
constexpr uint32_t kMostRank = 4;
// In one part. Experts are stacked, so real models have about a thousand.
constexpr uint64_t kMostTensors = 16384;
constexpr uint64_t kMostElements = uint64_t{1} << 48;
constexpr uint32_t kUsualAlignmentBytes = 32;

// By ggml's type id. Some were withdrawn, but files still hold them.
constexpr std::string_view kTypeNames[] = {
    "F32",      "F16",      "Q4_0",    "Q4_1",   "Q4_2",       "Q4_3",       "Q5_0",       "Q5_1",
    "Q8_0",     "Q8_1",     "Q2_K",    "Q3_K",   "Q4_K",       "Q5_K",       "Q6_K",       "Q8_K",
    "IQ2_XXS",  "IQ2_XS",   "IQ3_XXS", "IQ1_S",  "IQ4_NL",     "IQ3_S",      "IQ2_S",      "IQ4_XS",
    "I8",       "I16",      "I32",     "I64",    "F64",        "IQ1_M",      "BF16",       "Q4_0_4_4",
    "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",   "TQ2_0",  "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",
    "NVFP4",    "Q1_0",     "Q2_0",    "F8_E4M3"};

// Its offset counts from the start of the data. One in an encoding that we lack gets no size yet.
StoredTensor read_entry(FieldReader& reader, const std::string& name) {
  const auto refuse_entry = [&](std::string_view fault) {
    reader.refuse_damaged(fmt::format("the tensor '{}' {}", printable(name), fault));
  };
  const uint32_t rank = reader.u32();
  if (rank == 0 || rank > kMostRank) refuse_entry(fmt::format("has {} dimensions", rank));
  StoredTensor tensor;
  tensor.shape.resize(rank);
  uint64_t elements = 1;
  for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) {
    *size = reader.u64();
    elements = checked_multiply(elements, *size).value_or(UINT64_MAX);
  }
  if (elements == 0 || elements > kMostElements) refuse_entry("has the shape " + format_shape(tensor.shape));
  const uint32_t type = reader.u32();
  tensor.dtype =
      type < std::size(kTypeNames) ? std::string(kTypeNames[type]) : fmt::format("ggml type {}", type);
  // Only DeepSeek-V4's tables of experts may be whole numbers.
  const bool lists_experts = tensor.dtype == "I32" && name.ends_with("_tid2eid.weight");
  tensor.encoding = lists_experts ? &kI32 : find_ggml_encoding(type);
  tensor.offset_bytes = reader.u64();
  if (tensor.offset_bytes > kMostElements) refuse_entry("lies far beyond the end of the file");
  if (tensor.encoding == nullptr) return tensor;
  if (tensor.shape.back() % tensor.encoding->block_inputs() != 0)
    refuse_entry(
        fmt::format("has rows of {}, which are not whole blocks of {}", tensor.shape.back(), tensor.dtype));
  tensor.size_bytes = tensor.encoding->bytes_for(elements);
  return tensor;
}

void check_place_in_split(const Config& values, uint32_t file, const Checkpoint& checkpoint) {
  const double parts = std::max(values.number("split.count", 1), 1.0);
  const double part = values.number("split.no", 0) + 1;
  if (parts == static_cast<double>(checkpoint.files.size()) && part == file + 1) return;
  if (checkpoint.files.size() == 1) {
    refuse(
        "{}: this is part {} of a model in {} parts, and the others are missing. Put them in one folder, "
        "named like NAME-00001-of-{:05}.gguf.",
        values.path(), part, parts, parts);
  }
  refuse(
      "{}: its header says that it is part {} of {}, not {} of {}. Files of two models may be mixed; get the "
      "model again.",
      values.path(), part, parts, file + 1, checkpoint.files.size());
}

// Gives each tensor its offset in the file.
void place_tensors(const FieldReader& reader, uint32_t alignment_bytes, std::vector<StoredTensor*>& tensors) {
  std::ranges::sort(tensors, {}, &StoredTensor::offset_bytes);
  const uint64_t data_start = round_up(reader.offset_bytes(), alignment_bytes);
  uint64_t end = 0;
  for (StoredTensor* const tensor : tensors) {
    // Writers leave no more than padding between tensors. After one of unknown size, the end is unknown too.
    if (end != UINT64_MAX && tensor->offset_bytes != round_up(end, alignment_bytes))
      reader.refuse_damaged(fmt::format("its tensors overlap or leave a gap at byte {}", data_start + end));
    end = tensor->encoding != nullptr ? tensor->offset_bytes + tensor->size_bytes : UINT64_MAX;
    tensor->offset_bytes += data_start;
  }
  const uint64_t needed_bytes =
      tensors.empty() ? 0 : tensors.back()->offset_bytes + tensors.back()->size_bytes;
  if (needed_bytes > reader.file_bytes()) {
    refuse(
        "{}: the file is truncated: it has {} bytes and needs {}. It may be an unfinished download; download "
        "it again.",
        reader.path(), reader.file_bytes(), needed_bytes);
  }
  // One in an encoding that we lack reaches to the next.
  end = reader.file_bytes();
  for (auto tensor = tensors.rbegin(); tensor != tensors.rend(); end = (*tensor++)->offset_bytes) {
    if ((*tensor)->encoding == nullptr) (*tensor)->size_bytes = end - (*tensor)->offset_bytes;
  }
}

}  // namespace

void read_part(ByteStream& stream, uint64_t file_bytes, uint32_t file, Checkpoint& checkpoint) {
  FieldReader reader(stream, checkpoint.files[file], file_bytes);
  Metadata metadata = read_metadata(reader);
  check_place_in_split(metadata.values, file, checkpoint);
  const uint32_t alignment_bytes = metadata.values.size("general.alignment", kUsualAlignmentBytes);
  if (!std::has_single_bit(alignment_bytes)) reader.refuse_damaged("its alignment is not a power of two");
  if (metadata.tensor_count > kMostTensors)
    reader.refuse_damaged(
        fmt::format("it counts {} tensors, and the limit is {}", metadata.tensor_count, kMostTensors));

  std::vector<StoredTensor*> tensors;
  while (tensors.size() < metadata.tensor_count) {
    const std::string name = reader.string(kMostNameBytes, "a tensor's name");
    StoredTensor tensor = read_entry(reader, name);
    tensor.file = file;
    checkpoint.add(name, std::move(tensor));
    tensors.push_back(&checkpoint.tensors.at(name));
  }
  place_tensors(reader, alignment_bytes, tensors);
  if (file == 0) checkpoint.gguf = std::make_shared<const Metadata>(std::move(metadata));
}

std::string describe_lacking_encodings(const Checkpoint& checkpoint) {
  std::set<std::string> names;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (tensor.encoding == nullptr) names.insert(tensor.dtype);
  }
  if (names.empty()) return "";
  return fmt::format("it holds tensors in {}, which snug does not support",
                     printable(join({names.begin(), names.end()}, " and ")));
}

void refuse_lacking_encodings(const Checkpoint& checkpoint) {
  const std::string lack = describe_lacking_encodings(checkpoint);
  if (lack.empty()) return;
  std::vector<std::string> names;
  for (uint32_t type = 0; type < std::size(kTypeNames); ++type) {
    if (find_ggml_encoding(type) != nullptr) names.emplace_back(kTypeNames[type]);
  }
  refuse("{}: {}. Get a file that has only these, such as the model's Q4_K_M: {}.", checkpoint.source, lack,
         join(names, ", "));
}

}  // namespace snug::gguf

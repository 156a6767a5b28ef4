#include "checkpoint/gguf/metadata.h"

#include <algorithm>

#include "base/error.h"
#include "base/string_util.h"
#include "base/utf8.h"
#include "checkpoint/model_path.h"

namespace snug::gguf {
namespace {

constexpr std::string_view kSignature = "GGUF";
constexpr uint64_t kMostKeys = 1024;
constexpr uint64_t kMostKeyBytes = 256;
constexpr uint64_t kMostKeptStringBytes = 256;
constexpr uint64_t kMostKeptItems = 1024;  // In one array.
constexpr uint64_t kAllKeptItems = 4096;

void check_version(FieldReader& reader) {
  if (reader.bytes(kSignature.size()) != kSignature) reader.refuse_damaged("it does not start with 'GGUF'");
  const uint32_t version = reader.u32();
  if (version == 2 || version == 3) return;
  if (version == 2 << 24 || version == 3 << 24)
    refuse("{}: this GGUF file is for big-endian machines. Get the ordinary, little-endian one.",
           reader.path());
  refuse(
      "{}: the header says GGUF version {}, and snug reads versions 2 and 3. Download the file again, or get "
      "another conversion.",
      reader.path(), version);
}

class ValueReader {
 public:
  explicit ValueReader(FieldReader& reader) : reader_(reader) {}

  // Null for a value that is not kept.
  Json read(const std::string& key) {
    const ValueType type = reader_.type();
    if (type == ValueType::string) return read_string(key);
    return type == ValueType::array ? read_array(key) : reader_.scalar(type);
  }

  std::map<std::string, Extent, std::less<>> extents;

 private:
  Json read_string(const std::string& key) {
    const uint64_t size = reader_.u64();
    extents[key] = {ValueType::u8, size, reader_.offset_bytes()};
    if (size > kMostKeptStringBytes) {
      reader_.skip(size);
      return {};
    }
    std::string text = reader_.bytes(size);
    return find_invalid_utf8(text) == std::string::npos ? Json(std::move(text)) : Json();
  }

  Json read_array(const std::string& key) {
    const ValueType type = reader_.type();
    const uint64_t count = reader_.u64();
    extents[key] = {type, count, reader_.offset_bytes()};
    if (type == ValueType::array)
      reader_.refuse_damaged(fmt::format("'{}' is an array of arrays", printable(key)));
    if (type == ValueType::string) {
      for (uint64_t item = 0; item < count; ++item) reader_.skip(reader_.u64());
      return {};
    }
    if (count > std::min(kMostKeptItems, room_items_) || key.starts_with("tokenizer.")) {
      reader_.skip(count, bytes_of(type));
      return {};
    }
    room_items_ -= count;
    Json::Array items(count);
    for (Json& item : items) item = reader_.scalar(type);
    return items;
  }

  FieldReader& reader_;
  uint64_t room_items_ = kAllKeptItems;
};

Metadata read_metadata_of(const InputFile& input) {
  FileStream stream(input, 0, input.size_bytes(), ItemReader::kBufferBytes);
  FieldReader reader(stream, input.path(), input.size_bytes());
  return read_metadata(reader);
}

}  // namespace

const Extent* Metadata::find(std::string_view key) const {
  const auto found = extents.find(key);
  return found == extents.end() ? nullptr : &found->second;
}

Metadata read_metadata(FieldReader& reader) {
  check_version(reader);
  const uint64_t tensor_count = reader.u64();
  const uint64_t key_count = reader.u64();
  if (key_count > kMostKeys)
    reader.refuse_damaged(fmt::format("it counts {} keys, and the limit is {}", key_count, kMostKeys));
  ValueReader value_reader(reader);
  Json::Object values;
  while (values.size() < key_count) {
    std::string key = reader.string(kMostKeyBytes, "a key");
    if (std::ranges::count(values, key, &Json::Object::value_type::first) > 0)
      reader.refuse_damaged(fmt::format("it holds the key '{}' twice", printable(key)));
    Json value = value_reader.read(key);
    values.emplace_back(std::move(key), std::move(value));
  }
  return {Config(std::move(values), reader.path()), std::move(value_reader.extents), tensor_count};
}

bool is_gguf_file(const std::string& path) {
  if (!model_path::is_file(path)) return false;
  const InputFile file = model_path::open(path);
  return file.read(0, std::min<uint64_t>(file.size_bytes(), kSignature.size())) == kSignature;
}

ItemReader::ItemReader(const InputFile& file, const Extent& extent)
    : type_(extent.type),
      stream_(file, extent.offset_bytes, file.size_bytes() - extent.offset_bytes, kBufferBytes),
      reader_(stream_, file.path(), file.size_bytes(), extent.offset_bytes) {}

std::string ItemReader::string(uint64_t most_bytes, std::string_view what) {
  if (type_ != ValueType::string) reader_.refuse_damaged(fmt::format("{} is not a string", what));
  return reader_.string(most_bytes, what);
}

double ItemReader::number() {
  const Json item = type_ == ValueType::string ? Json() : reader_.scalar(type_);
  if (!item.is_number())
    reader_.refuse_damaged(fmt::format("there is no number at byte {}", reader_.offset_bytes()));
  return item.number();
}

File::File(const std::string& path) : input_(model_path::open(path)), metadata_(read_metadata_of(input_)) {}

std::optional<std::string> File::bytes(std::string_view key, uint64_t most_bytes) const {
  const Extent* const extent = metadata_.find(key);
  if (extent == nullptr) return std::nullopt;
  if (bytes_of(extent->type) != 1 || extent->count > most_bytes) {
    refuse("{}: '{}' should be a string of at most {}. Download the file again.", input_.path(), key,
           format_byte_size(most_bytes));
  }
  return input_.read(extent->offset_bytes, extent->count);
}

}  // namespace snug::gguf

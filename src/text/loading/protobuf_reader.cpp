#include "text/loading/protobuf_reader.h"

#include <bit>

#include "base/error.h"

namespace snug {

ProtobufReader::ProtobufReader(const InputFile& file)
    : file_(file), cursor_(file, FileCursor::Content::binary), field_end_bytes_(file.size_bytes()) {}

void ProtobufReader::require(bool condition) const {
  if (condition) return;
  refuse(
      "{}: not a SentencePiece model, or damaged near byte {}. Get the file again, or add the model's "
      "tokenizer.json to the folder.",
      file_.path(), cursor_.offset_bytes());
}

uint64_t ProtobufReader::read_varint() {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    require(shift < 64 && !cursor_.at_end());
    const auto byte = static_cast<uint8_t>(cursor_.take());
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
}

void ProtobufReader::for_each_field(const FieldVisitor& visit) {
  require(wire_ == Wire::sized);
  const uint64_t message_end_bytes = field_end_bytes_;
  while (cursor_.offset_bytes() < message_end_bytes) {
    const uint64_t tag = read_varint();
    wire_ = static_cast<Wire>(tag & 7);
    uint64_t value_bytes = 0;
    if (wire_ == Wire::varint) {
      integer_ = read_varint();
    } else if (wire_ == Wire::sized) {
      value_bytes = read_varint();
    } else {
      require(wire_ == Wire::fixed32 || wire_ == Wire::fixed64);
      value_bytes = wire_ == Wire::fixed32 ? 4 : 8;
    }
    const uint64_t start_bytes = cursor_.offset_bytes();
    require(tag >> 3 != 0 && start_bytes <= message_end_bytes &&
            value_bytes <= message_end_bytes - start_bytes);
    field_end_bytes_ = start_bytes + value_bytes;
    visit(tag >> 3);
    cursor_.skip_to(start_bytes + value_bytes);
  }
}

uint64_t ProtobufReader::integer() const {
  require(wire_ == Wire::varint);
  return integer_;
}

float ProtobufReader::real() {
  require(wire_ == Wire::fixed32);
  uint32_t bits = 0;
  for (int shift = 0; shift < 32; shift += 8) bits |= uint32_t{static_cast<uint8_t>(cursor_.take())} << shift;
  return std::bit_cast<float>(bits);
}

void ProtobufReader::read_bytes(std::string& value, uint64_t most_bytes) {
  const uint64_t bytes = field_end_bytes_ - cursor_.offset_bytes();
  require(wire_ == Wire::sized && bytes <= most_bytes);
  value.resize(bytes);
  for (char& byte : value) byte = cursor_.take();
}

}  // namespace snug

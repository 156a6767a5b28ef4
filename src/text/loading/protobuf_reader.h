#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "text/loading/file_cursor.h"

namespace snug {

// Walks through a SentencePiece model's protocol buffer in its file, which must outlive the reader.
class ProtobufReader {
 public:
  // May read the field's value with one of the methods below; otherwise it is skipped.
  using FieldVisitor = std::function<void(uint64_t field_number)>;

  explicit ProtobufReader(const InputFile& file);

  // The fields of the file, or, from within a visitor, those of the message in the current field.
  void for_each_field(const FieldVisitor& visit);
  [[nodiscard]] uint64_t integer() const;
  [[nodiscard]] float real();
  void read_bytes(std::string& value, uint64_t most_bytes);

 private:
  enum class Wire : uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };

  void require(bool condition) const;
  uint64_t read_varint();

  const InputFile& file_;
  FileCursor cursor_;
  Wire wire_ = Wire::sized;
  uint64_t integer_ = 0;
  uint64_t field_end_bytes_;
};

}  // namespace snug

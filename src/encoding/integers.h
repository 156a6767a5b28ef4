#pragma once

#include "encoding/encoding.h"

namespace snug {

// For tables of small whole numbers, which decode to floats exactly.
extern const Encoding kI32;
extern const Encoding kI64;

inline bool holds_integers(const Encoding& encoding) { return &encoding == &kI32 || &encoding == &kI64; }

}  // namespace snug

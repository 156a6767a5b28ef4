#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/token.h"

namespace snug {

// Says which tokens may continue one answer. That depends only on the answer so far, never on what else is
// in the batch. One thread at a time may use it, while others use other ones.
class Constraint {
 public:
  Constraint() = default;
  virtual ~Constraint() = default;
  Constraint& operator=(const Constraint&) = delete;

  // It goes on by itself, so it can also be kept to roll back to.
  [[nodiscard]] virtual std::unique_ptr<Constraint> copy() const = 0;
  // What each copy holds.
  [[nodiscard]] virtual uint64_t bytes() const = 0;

  // A bit for each token, valid until the next call; or empty for all. Throws if there is none.
  virtual std::span<const uint64_t> allowed_tokens() = 0;
  // Takes an allowed token. False if the answer is then whole, and there is no token to end it with.
  virtual bool advance(TokenId token) = 0;

 protected:
  Constraint(const Constraint&) = default;
};

}  // namespace snug

#pragma once

#include "backend/backend.h"

namespace snug {

// Walks a run for a back end that takes one operation at a time.
class Interpreter {
 public:
  virtual ~Interpreter() = default;

 protected:
  // Call it as each pass begins.
  void leave_stage() { stage_ = kNoStage; }
  void interpret(const ModelDescription& model, Part part, const Run& run, const HostValues& ram);

  // The stage's values are laid out for `room_rows`, of which the first `rows` may be all that is left.
  virtual void begin_stage(uint32_t stage, uint32_t room_rows) = 0;
  virtual void set_rows(uint32_t rows) = 0;
  virtual void run(const Operation& operation) = 0;
  // Makes the stage's result the next one's input.
  virtual void carry(Value result) = 0;
  virtual void put(Value /*value*/, const Rows& /*from*/) {}
  virtual void get(Value /*value*/, const Rows& /*to*/) {}

 private:
  static constexpr uint32_t kNoStage = UINT32_MAX;

  uint32_t stage_ = kNoStage;
};

}  // namespace snug

#pragma once

#include <span>

#include "backend/host_values.h"
#include "backend/query.h"
#include "base/error.h"
#include "plan/program.h"

namespace snug {

// Counts a model's passes.
using PassId = uint64_t;

// What it points to is valid until its last run has been executed.
struct Pass {
  PassId id = 0;
  Part part = Part::decoder;
  std::span<const Segment> segments;
  std::span<const Query> queries;  // One for each logit row, or none if they all come later.
  uint32_t rows = 0;
  uint32_t logit_rows = 0;
  Rows features;             // Of the one image that it may have tokens of, or that a tower is reading.
  uint32_t tower_stage = 0;  // A tower's pass runs only this.
};

// The processor or one GPU, with its share of one model. For one thread. A pass allocates nothing.
class Backend {
 public:
  virtual ~Backend() = default;

  // At start-up: the runs that it will be given, so that it can fuse their operations and record them.
  virtual void prepare(const Programs& /*programs*/) {}

  virtual void begin_pass(const Pass& pass) = 0;
  // It need only wait for the run if that has outputs.
  virtual void execute(const Run& run, const HostValues& ram) = 0;
  virtual void end_pass() {}

  // For the last pass, by logit row: starts on queries that did not come with it, and does not wait. They
  // then count as if they had. Those of the kind `later` are left out. False if it cannot.
  virtual bool answer_late(PassId /*pass*/, std::span<const Query> /*queries*/) { return false; }
  // Only of a back end that finishes passes, for one of its last two or, at the end of a chain of GPUs, of as
  // many as those are. Waits for it. A query that came with the pass must be the same again; any other must
  // be for the last pass.
  virtual Result result(PassId /*pass*/, uint32_t /*row*/, const Query& /*query*/) {
    abort_on_bug("this back end leaves its logits in RAM", __FILE__, __LINE__);
  }
};

}  // namespace snug

// The processor's form of the operations on images.

#include "backend/cpu/executor.h"

namespace snug::cpu {

void Executor::run(const Clamp& /*action*/, const Operation& /*operation*/) { SNUG_CHECK(false); }
void Executor::run(const PatchPixels& /*action*/, const Operation& /*operation*/) { SNUG_CHECK(false); }
void Executor::run(const PatchPositions& /*action*/, const Operation& /*operation*/) { SNUG_CHECK(false); }
void Executor::run(const WritePatches& /*action*/, const Operation& /*operation*/) { SNUG_CHECK(false); }
void Executor::run(const ReadPatches& /*action*/, const Operation& /*operation*/) { SNUG_CHECK(false); }
void Executor::run(const WriteFeatures& /*action*/, const Operation& /*operation*/) { SNUG_CHECK(false); }
void Executor::run(const ReadFeatures& /*action*/, const Operation& /*operation*/) { SNUG_CHECK(false); }

}  // namespace snug::cpu

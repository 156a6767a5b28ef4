#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

Cache cache_of(const Residence& home, StateSlot slot);
// Must come before each step that reads the layer's pages, with no other kind's or layer's in between. Every
// block of a prompt reads every page, and this way a page in RAM crosses the link only once.
void add_gathering(Launcher& launcher, StateSlot slot);

void launch(Launcher& launcher, const HeadsStep& step);
void launch(Launcher& launcher, const AttendStep& step);

}  // namespace snug::cuda

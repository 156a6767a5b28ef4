#pragma once

#include "backend/cuda/launcher.h"

namespace snug::cuda {

ActivationCurve curve_of(std::optional<Activate> action);

void launch(Launcher& launcher, const NormStep& step);
void launch(Launcher& launcher, const MapStep& step);
void launch(Launcher& launcher, const MixStreamsStep& step);
void launch(Launcher& launcher, const WeighStreamsStep& step);
void launch(Launcher& launcher, const RootOfDotStep& step);
void launch(Launcher& launcher, const AdaptStep& step);
void launch(Launcher& launcher, const SampleStep& step);

}  // namespace snug::cuda

#include "api/planning/gpu_set.h"

#include <algorithm>
#include <utility>

#include "api/planning/backend_choice.h"
#include "api/planning/team_choice.h"
#include "backend/cuda/costs/table.h"
#include "base/error.h"
#include "base/string_util.h"
#include "hardware/catalogue.h"

namespace snug {
namespace {

uint64_t probe_allowance_bytes(GpuApi api, size_t gpu_count) {
  return (api == GpuApi::cuda ? 400 + 240 * gpu_count : 256 + 64 * gpu_count) * kMiB;
}
// For the kernels that it compiles or loads after the probe; and after the rehearsal, for passes of other
// sizes. NVIDIA's compilers have been seen to take 323 MiB more than a rehearsal left resident.
constexpr uint64_t kRehearsalBytes = 128 * kMiB;
constexpr uint64_t kLaterBytes = 384 * kMiB;

constexpr std::string_view kVramIsIdle =
    "--vram has no effect, since there is no GPU to use. See 'snug devices'.";

std::string why_ram_is_short(uint64_t driver_bytes, const Budget& ram) {
  return fmt::format("the driver may take {} of RAM, and the budget is {}. Raise --ram",
                     format_byte_size(driver_bytes), format_byte_size(ram.bytes()));
}

}  // namespace

uint64_t driver_allowance_bytes(GpuApi api, size_t gpu_count) {
  return probe_allowance_bytes(api, gpu_count) + kRehearsalBytes + kLaterBytes;
}

template <typename Work>
auto GpuSet::charged_to_driver(const Work& work) {
  const uint64_t before = resident_bytes();
  auto result = work();
  seen_driver_bytes_ += std::max(resident_bytes(), before) - before;
  return result;
}

void GpuSet::open(const Budget& ram, const ModelDescription* model) {
  if (std::exchange(is_open_, true) || options_.is_side_model) return;
  const std::vector<PresentGpu> present = find_present_gpus();
  const bool is_required = options_.device == DeviceChoice::gpu;
  const auto go_without = [&](std::string_view why) {
    for (const PresentGpu& gpu : present) reporter_.warn(fmt::format("{} is not used: {}.", gpu.name, why));
  };
  if (options_.device == DeviceChoice::cpu) return go_without("--device is cpu");
  const std::vector<const gpu::Driver*> drivers = choose_drivers();
  if (drivers.empty()) {
    if (is_required) refuse("--device gpu: {}.", why_no_driver());
    if (!options_.vram_bytes.empty()) reporter_.warn(kVramIsIdle);
    return go_without(why_no_driver());
  }
  for (const gpu::Driver* const driver : drivers) {
    const gpu::Driver::Facts facts = driver->facts();
    if (present.empty() && !is_required && options_.vram_bytes.empty() && !facts.is_emulated) continue;
    const bool is_last = driver == drivers.back();
    const auto pass_over = [&](std::string_view why) {
      reporter_.warn(fmt::format("snug's own CUDA kernels are not used: {}. The model runs {}.", why,
                                 is_last ? "on the CPU" : "through ggml"));
      found_.clear();
      request_ = {};
    };
    const std::string lack = model != nullptr && facts.has_own_kernels ? cuda::why_unsupported(*model) : "";
    if (!lack.empty()) {
      pass_over(lack);
      continue;
    }
    open_with(*driver, present, ram, is_last);
    if (is_last) return;
    if (found_.empty()) {
      pass_over("no GPU can run them");
    } else if (model != nullptr && options_.overflow == Overflow::cpu && options_.tp.value_or(1) == 1 &&
               !holds_every_matrix(*model, request_)) {
      pass_over("under --overflow cpu they need all the matrices in VRAM");
    } else {
      return;
    }
  }
}

void GpuSet::open_with(const gpu::Driver& driver, const std::vector<PresentGpu>& present, const Budget& ram,
                       bool is_last) {
  driver_ = &driver;
  const gpu::Driver::Facts facts = driver.facts();
  const bool is_required = options_.device == DeviceChoice::gpu && is_last;
  const uint64_t allowance_bytes =
      present.empty() || facts.is_emulated ? 0 : probe_allowance_bytes(facts.api, present.size());
  if (allowance_bytes > 0 && !ram.could_hold(kProgramBytes + allowance_bytes)) {
    // Planning will then refuse, with a budget that has room for the driver.
    if (is_required) request_.driver_bytes = driver_allowance_bytes(facts.api, present.size());
    for (const PresentGpu& gpu : present)
      reporter_.warn(fmt::format("{} is not used: {}.", gpu.name, why_ram_is_short(allowance_bytes, ram)));
    return;
  }

  const auto [all, probe_bytes, trouble] = survey_gpus(driver, present, options_);
  const auto usable = static_cast<size_t>(std::ranges::count_if(all, &gpu::SurveyedGpu::is_usable));
  if (usable == 0 && is_required) {
    if (!all.empty()) refuse("--device gpu: {} cannot be used: {}.", all[0].name, all[0].why_unusable);
    if (facts.has_own_kernels) refuse("--device gpu: there is no GPU to use: {}.", trouble);
    refuse("--device gpu: {} finds no GPU on this machine. Check its driver, or pass --device cpu.",
           facts.api_name());
  }
  if (all.empty() && facts.has_own_kernels)
    reporter_.warn(fmt::format("there is no GPU to use: {}.", trouble));
  const std::vector<uint64_t>& asked = options_.vram_bytes;
  if (usable == 0 && !asked.empty() && is_last) reporter_.warn(kVramIsIdle);
  if (usable > 0 && asked.size() > 1 && asked.size() != usable) {
    refuse(
        "--vram has {} sizes, but the number of GPUs is {}. Give one size for all, or one for each that "
        "'snug devices' lists.",
        asked.size(), usable);
  }
  for (size_t index = 0; index < all.size(); ++index) {
    if (all[index].is_usable()) {
      add(all[index], asked.empty() ? std::nullopt : std::optional(asked[asked.size() > 1 ? index : 0]));
    } else {
      reporter_.warn(fmt::format("{} is not used: {}.", all[index].name, all[index].why_unusable));
    }
  }
  note_peers(found_, request_.gpus);
  request_.team_size = options_.tp;
  request_.overflow = options_.overflow;
  request_.swap_bytes = options_.swap_bytes;
  request_.costs = costs_of(facts.has_own_kernels, options_);
  if (std::ranges::any_of(found_, [](const auto& gpu) { return gpu.kind != GpuKind::software; })) {
    request_.driver_bytes = probe_bytes + kRehearsalBytes + kLaterBytes;
  } else if (usable > 0) {
    reporter_.warn(fmt::format("{} is slow, and its memory and driver are RAM that --ram does not cover.",
                               facts.is_emulated ? "an emulated GPU" : "a software device"));
  }
}

void GpuSet::add(const gpu::SurveyedGpu& gpu, std::optional<uint64_t> asked_bytes) {
  const gpu::FoundGpu& found = *gpu.found;
  const auto share_bytes =
      static_cast<uint64_t>(options_.vram_share.value_or(1) * static_cast<double>(found.total_bytes));
  const uint64_t default_bytes = std::min(default_vram_budget_bytes(found.free_bytes), share_bytes);
  if (asked_bytes > found.free_bytes) {
    reporter_.warn(
        fmt::format("--vram {} is more than the {} that is free on GPU {}, so its budget is lowered to {}.",
                    format_byte_size(*asked_bytes), format_byte_size(found.free_bytes), found_.size(),
                    format_byte_size(default_bytes)));
    asked_bytes.reset();
  }
  GpuBudget& budget =
      request_.gpus.emplace_back(GpuBudget{asked_bytes.value_or(default_bytes), found.api, found.kind});
  budget.context_bytes = found.context_bytes.value_or(0);
  const Catalogue catalogue =
      found.vram_bytes_per_second || found.kind == GpuKind::software ? Catalogue() : Catalogue::load();
  const GpuModel* const known = catalogue.gpu_named(found.name);
  if (known != nullptr || found.vram_bytes_per_second)
    budget.vram_bytes_per_second =
        kSustainedShare * (known != nullptr ? known->bytes_per_second : *found.vram_bytes_per_second);
  if (gpu.link_bytes_per_second) budget.link_bytes_per_second = *gpu.link_bytes_per_second;
  found_.push_back(found);
}

bool GpuSet::give_up(const Budget& ram) {
  if (has_driver_ || options_.device == DeviceChoice::gpu) return false;
  for (const gpu::FoundGpu& gpu : found_)
    reporter_.warn(
        fmt::format("{} is not used: {}.", gpu.name, why_ram_is_short(request_.driver_bytes, ram)));
  found_.clear();
  request_ = {};
  return true;
}

bool GpuSet::start(const ModelDescription& model, const GpuPlan& plan) {
  if (started_ == plan && started_model_ == &model) return true;
  stop();
  borrowed_.resize(plan.gpus.size());
  for (size_t gpu = 0; gpu < plan.gpus.size(); ++gpu) {
    if (plan.gpus[gpu].is_used() && !start_one(model, plan, static_cast<Site>(gpu))) {
      stop();
      return false;
    }
  }
  for (const std::unique_ptr<gpu::Accelerator>& gpu : owned_) gpu->join_team(borrowed_);
  // RAM that a later GPU has pinned takes page tables on the earlier ones too.
  bool all_keep = true;
  for (Site site = 0; owned_.size() > 1 && site < std::ssize(borrowed_); ++site) {
    if (borrowed_[site] != nullptr && !keeps_budget(plan.gpus[site], site)) all_keep = false;
  }
  if (!all_keep) {
    stop();
    return false;
  }
  started_ = plan;
  started_model_ = &model;
  // Only once, since a new plan for an integrated GPU means a new start, which would be charged again.
  if (request_.driver_bytes == 0 || std::exchange(is_driver_measured_, true)) return true;
  request_.driver_bytes = has_driver_ ? seen_driver_bytes_ + kLaterBytes : 0;
  // With no driver to count, an integrated GPU must not come into use after all.
  for (GpuBudget& budget : request_.gpus)
    budget.bytes = has_driver_ || budget.kind != GpuKind::integrated ? budget.bytes : 0;
  return false;
}

bool GpuSet::start_draft(const ModelDescription& draft, const GpuPlan& plan) {
  std::vector<gpu::Accelerator*> first =
      std::exchange(borrowed_, std::vector<gpu::Accelerator*>(plan.gpus.size()));
  for (size_t gpu = 0; gpu < plan.gpus.size(); ++gpu) {
    if (plan.gpus[gpu].is_used() && !start_one(draft, plan, static_cast<Site>(gpu))) {
      stop();
      return false;
    }
  }
  draft_borrowed_ = std::exchange(borrowed_, std::move(first));
  return true;
}

bool GpuSet::start_one(const ModelDescription& model, const GpuPlan& plan, Site site) {
  const std::string name = fmt::format("GPU {} ({})", site, found_[site].name);
  // A draft model starts second, and is part of the first's share.
  const GpuShare& share = (started_ ? *started_ : plan).gpus[site];
  GpuBudget& budget = request_.gpus[site];
  has_driver_ = true;
  owned_.push_back(
      charged_to_driver([&] { return driver_->make_accelerator(found_[site], model, plan, site); }));
  gpu::Accelerator* const gpu = owned_.back().get();
  if (gpu == nullptr) {
    reporter_.warn(fmt::format("{} did not start, so snug plans again without it.", name));
    budget.bytes = 0;
    return false;
  }
  gpu->prepare(Programs(model, plan));
  gpu::Refusals refused = gpu->find_refusals();
  if (!refused.stages.empty()) {
    reporter_.warn(fmt::format("{} cannot execute {} of the model's {} stages, so the CPU does.", name,
                               refused.stages.size(), model.stage_count()));
    request_.refused_stages.merge(refused.stages);
    return false;
  }
  if (!refused.mixtures.empty()) {
    // If it refused all that it was offered, it would refuse those that took their place too.
    const bool refused_all = std::ranges::count(model.mixtures, site, [&](const Mixture& mixture) {
                               return plan.site_of(mixture);
                             }) == std::ssize(refused.mixtures);
    for (size_t index = 0; refused_all && index < model.mixtures.size(); ++index)
      refused.mixtures.insert(index);
    reporter_.warn(fmt::format("{} cannot execute the experts of {} of the model's layers, so the CPU does.",
                               name, refused.mixtures.size()));
    request_.refused_mixtures.merge(refused.mixtures);
    return false;
  }
  // CUDA makes its context at the first allocation. Vulkan's buffers may be RAM that the plan has counted.
  const auto allocate = [&] { return gpu->allocate(); };
  bool is_allocated = false;
  try {
    is_allocated = budget.api == GpuApi::cuda ? charged_to_driver(allocate) : allocate();
  } catch (const gpu::PinningRefused&) {
    if (plan.swap_tokens > 0) {
      reporter_.warn(
          fmt::format("the system will not pin {} of RAM for {}, so snug plans again without swap. A smaller "
                      "--kv-swap may work.",
                      format_byte_size(share.mapped_bytes()), name));
      request_.swap_bytes = 0;
      return false;
    }
    reporter_.warn(fmt::format(
        "the system will not pin {} of RAM for {}, so snug plans again with ordinary RAM, which is slower.",
        format_byte_size(share.mapped_bytes()), name));
    request_.may_pin = false;
    return false;
  }
  // The plan has counted that.
  if (is_allocated && plan.may_pin) seen_driver_bytes_ -= std::min(seen_driver_bytes_, share.mapped_bytes());
  if (!is_allocated || !charged_to_driver([&] { return gpu->rehearse(); })) {
    budget.bytes = share.planned_bytes() / 4 * 3;
    reporter_.warn(fmt::format("{} could not give the {} that was planned, so snug plans again with {}.",
                               name, format_byte_size(share.planned_bytes()),
                               format_byte_size(budget.bytes)));
    return false;
  }
  borrowed_[site] = gpu;
  return keeps_budget(share, site);
}

bool GpuSet::keeps_budget(const GpuShare& share, Site site) {
  const uint64_t peak_bytes = borrowed_[site]->peak_bytes();
  if (peak_bytes <= share.budget_bytes) return true;
  request_.gpus[site].unforeseen_bytes += peak_bytes - share.planned_bytes();
  reporter_.warn(
      fmt::format("the driver of GPU {} ({}) took {} more than was planned, so snug plans again with less.",
                  site, found_[site].name, format_byte_size(peak_bytes - share.planned_bytes())));
  return false;
}

void GpuSet::stop() {
  started_.reset();
  borrowed_.clear();
  draft_borrowed_.clear();
  owned_.clear();
}

bool GpuSet::has_failed() const { return std::ranges::any_of(owned_, &gpu::Accelerator::has_failed); }

void GpuSet::widen(const gpu::WiderThanPlanned& finding) {
  reporter_.warn(
      fmt::format("{}, so snug plans again with wider weights on the GPU.", printable(finding.what())));
  request_.costs = finding.costs;
  stop();
}

void GpuSet::warn_of_unused(const GpuPlan& plan) const {
  const bool is_too_small = std::ranges::none_of(plan.gpus, &GpuShare::is_used);
  for (size_t gpu = 0; gpu < plan.gpus.size(); ++gpu) {
    if (plan.gpus[gpu].is_used()) continue;
    const std::string why = is_too_small
                                ? fmt::format("a budget of {} has no room for weights beside its buffers",
                                              format_byte_size(plan.gpus[gpu].budget_bytes))
                                : fmt::format("the plan has nothing to put in its budget of {}",
                                              format_byte_size(plan.gpus[gpu].budget_bytes));
    reporter_.warn(fmt::format("GPU {} ({}) is not used: {}.", gpu, found_[gpu].name, why));
  }
}

}  // namespace snug

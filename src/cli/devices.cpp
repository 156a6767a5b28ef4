#include "api/planning/backend_choice.h"
#include "backend/cpu/kernels.h"
#include "cli/commands.h"

namespace snug::cli {
namespace {

const char* name_of(GpuKind kind) {
  return kind == GpuKind::discrete ? "discrete" : kind == GpuKind::integrated ? "integrated" : "software";
}

Json gpu_report(const gpu::SurveyedGpu& gpu) {
  const auto if_found = [&](const auto& value_of) { return gpu.found ? Json(value_of(*gpu.found)) : Json(); };
  return Json::Object{
      {"name", gpu.name},
      {"kind", if_found([](const auto& found) { return name_of(found.kind); })},
      {"total_bytes", if_found([](const auto& found) { return found.total_bytes; })},
      {"free_bytes", if_found([](const auto& found) { return found.free_bytes; })},
      {"link_bytes_per_second", gpu.link_bytes_per_second ? Json(*gpu.link_bytes_per_second) : Json()},
      {"usable", gpu.is_usable()},
      {"reason", gpu.is_usable() ? Json() : Json(gpu.why_unusable)}};
}

std::string gpu_lines(const gpu::SurveyedGpu& gpu, size_t number) {
  std::string text =
      fmt::format("{:<7}{}", gpu.is_usable() ? fmt::format("GPU {}", number) : "GPU", gpu.name);
  if (gpu.found && gpu.found->total_bytes > 0) {
    text += fmt::format(": {} free of {}{}", format_byte_size(gpu.found->free_bytes),
                        format_byte_size(gpu.found->total_bytes),
                        gpu.found->kind == GpuKind::discrete ? "" : ", shared with RAM");
  }
  return text + (gpu.is_usable() ? "\n" : fmt::format("\n{:7}not used: {}.\n", "", gpu.why_unusable));
}

}  // namespace

void execute(const DevicesCommand& /*command*/, Terminal& terminal) {
  const FreeMemory ram = find_free_memory();
  const std::string kernels(cpu::choose_kernels().name);
  const std::vector<const gpu::Driver*> drivers = choose_drivers();
  const std::string back_end(drivers.empty() ? "" : drivers[0]->facts().api_name());
  const std::vector<PresentGpu> present = find_present_gpus();
  const std::vector<gpu::SurveyedGpu> gpus =
      drivers.empty() ? gpu::survey(present, {.trouble = why_no_driver()}, std::nullopt, false)
                      : survey_gpus(*drivers[0], present, {}).gpus;
  if (terminal.wants_json) {
    Json::Array reports;
    for (const gpu::SurveyedGpu& gpu : gpus) reports.push_back(gpu_report(gpu));
    Terminal::print_json(
        {{"cpu", Json::Object{{"cores", count_usable_cores()}, {"kernels", kernels}}},
         {"ram", Json::Object{{"free_bytes", ram.free_bytes}, {"limited_by", ram.limited_by}}},
         {"gpu_back_end", back_end.empty() ? Json() : Json(back_end)},
         {"gpus", std::move(reports)}});
    return;
  }
  std::string text = fmt::format("CPU    {} kernels; cores: {}\nRAM    {} ({})\n", kernels,
                                 count_usable_cores(), format_byte_size(ram.free_bytes), ram.limited_by);
  for (size_t number = 0; number < gpus.size(); ++number) text += gpu_lines(gpus[number], number);
  if (gpus.empty()) {
    text += back_end.empty() ? fmt::format("GPU    none found, and {}.\n", why_no_driver())
                             : fmt::format("GPU    none found, through {}.\n", back_end);
  }
  Terminal::print_report(text);
}

}  // namespace snug::cli

#include "advise/paste.h"

#include <fmt/core.h>

#include <algorithm>

#include "advise/engines/ggml/ggml.h"
#include "advise/engines/servers/commands.h"
#include "advise/engines/transformers/transformers.h"
#include "base/string_util.h"

namespace snug::advise {
namespace {

Settings snug_flags(const Setup& setup) {
  constexpr std::string_view kOwn[] = {"--ram",           "--vram",     "--context",  "--concurrency",
                                       "--prefill-chunk", "--threads",  "--device",   "--overflow",
                                       "--dtype",         "--kv-dtype", "--quantize", "--tp"};
  Settings flags;
  const std::vector<std::string> words = setup.arguments();
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (std::ranges::find(kOwn, words[i]) != std::end(kOwn)) flags.emplace_back(words[i], words[i + 1]);
  }
  return flags;
}

std::string sagemaker_lines(const Settings& variables, const Setup& setup, const Target& target) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables)
    entries.push_back(python_text(name) + ": " + python_text(value));
  std::string text = entries.empty() ? "" : fmt::format("model.env.update({{{}}})\n", join(entries, ", "));
  text += fmt::format("model.deploy(initial_instance_count=1, instance_type={}",
                      python_text(target.instance->name));
  if (setup.startup_seconds)
    text += fmt::format(
        ",\n             container_startup_health_check_timeout={0}, model_data_download_timeout={0}",
        *setup.startup_seconds);
  return text + ")";
}

std::string endpoints_lines(std::string_view container, const Settings& variables, const Target& target) {
  std::string text = fmt::format("Instance: {}\nContainer type: {}", target.instance->name, container);
  for (const auto& [name, value] : variables) text += fmt::format("\nEnvironment: {}={}", name, value);
  return text;
}

}  // namespace

void write_for_its_stack(const ModelFacts& model, const Target& target, Fix& fix) {
  const Setup& setup = fix.setup;
  const bool is_sagemaker = target.platform == Platform::sagemaker;
  const std::string name = shell_word(model.name.starts_with('-') ? "./" + model.name : model.name);
  Settings variables;
  std::string container(title_of(setup.engine));
  switch (setup.engine) {
    case Engine::snug:
      fix.settings = snug_flags(setup);
      fix.paste = command_with(
          fmt::format(
              "snug {} {}",
              setup.serves || target.platform != Platform::none || setup.concurrency > 1 ? "serve" : "run",
              name),
          fix.settings);
      if (target.platform != Platform::none)
        fix.paste = "# In a container image that starts with:\n" + fix.paste;
      break;
    case Engine::vllm:
      write_vllm_command(model, target, fix);
      break;
    case Engine::sglang:
      write_sglang_command(model, target, fix);
      break;
    case Engine::llama_cpp:
    case Engine::ollama:
      write_ggml_command(model, target, fix);
      break;
    case Engine::tgi:
      write_tgi_command(model, target, fix);
      variables = fix.settings;
      container = "Text Generation Inference";
      if (fix.changes_container) fix.settings.emplace_back("container", container);
      if (fix.changes_container && is_sagemaker)
        fix.paste = R"(model.image_uri = get_huggingface_llm_image_uri("huggingface"))";
      break;
    case Engine::nim:
      write_nim_command(model, target, fix);
      variables = fix.settings;
      break;
    case Engine::transformers:
      write_transformers_code(model, target, fix);
      if (setup.training.method) return;
      if (is_sagemaker) add(variables, "SAGEMAKER_MODEL_SERVER_WORKERS", setup.workers);
      fix.settings.insert(fix.settings.begin(), variables.begin(), variables.end());
      container = "Default";
  }
  const bool takes_any_name = setup.engine == Engine::nim || setup.engine == Engine::ollama;
  const bool is_shorthand = model.is_typical || !model.gguf_label.empty() ||
                            model.name.starts_with("nvcr.io/") || model.name.starts_with("nim/") ||
                            model.name.starts_with("meta/");
  if (!takes_any_name && is_shorthand && fix.paste.find(model.name) != std::string::npos)
    fix.paste.insert(
        0, fmt::format("# Put the model's Hub id or folder in place of {}.\n", printable(model.name)));
  std::string platform_lines;
  if (is_sagemaker) platform_lines = sagemaker_lines(variables, setup, target);
  if (target.platform == Platform::endpoints && setup.engine != Engine::snug &&
      setup.engine != Engine::ollama)
    platform_lines = endpoints_lines(container, variables, target);
  fix.paste += (fix.paste.empty() || platform_lines.empty() ? "" : "\n\n") + platform_lines;
  if (is_sagemaker) add(fix.settings, "ContainerStartupHealthCheckTimeoutInSeconds", setup.startup_seconds);
  if (is_sagemaker) add(fix.settings, "ModelDataDownloadTimeoutInSeconds", setup.startup_seconds);
  if (fix.kind == Fix::Kind::hardware && target.instance != nullptr)
    fix.settings.emplace_back("instance_type", target.instance->name);
}

}  // namespace snug::advise

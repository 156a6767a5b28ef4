#include <CLI/CLI.hpp>
#include <algorithm>

#include "api/opening/adapters.h"
#include "base/string_util.h"
#include "cli/commands.h"
#include "cli/completions.h"
#include "cli/values.h"
#include "cli/version.h"
#include "server/deployment/adapter_lists.h"

namespace snug::cli {
namespace {

constexpr uint32_t kMostTokens = 1U << 24;

// CLI11 sorts the words; values.h reads them, because its messages say what is wanted.
CLI::Option* add(CLI::App& app, const std::string& name, const std::string& value_name,
                 const std::string& help, const std::function<void(const Argument&)>& take) {
  const auto callback = [name, take](const CLI::results_t& values) {
    for (const std::string& value : values) take({name, value});
    return true;
  };
  return app.add_option(name, callback, help)
      ->type_name(value_name)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void add_output_options(CLI::App& app) {
  app.add_flag("--json")->description("Print one JSON object");
  app.add_flag("-q,--quiet")->description("Print only warnings and errors on stderr");
}

void add_common(CLI::App& app, std::string& model) {
  add(app, "MODEL", "", "A folder, a weights file, or a Hub id: owner/name[:Q4_K_M][@revision]",
      [&](const Argument& value) { model = value.text; })
      ->required();
  add_output_options(app);
}

void add_budget_options(CLI::App& app, ModelOptions& options) {
  add(app, "--ram", "SIZE", "The budget, such as 512MiB (default: what is free, less a margin)",
      [&](const Argument& value) { options.ram_bytes = parse_byte_size(value.text, value.name); });
  add(app, "--context", "N", "The longest sequence, prompt and answer together",
      [&](const Argument& value) { options.context_tokens = value.count(2, kMostTokens); });
  add(app, "--threads", "N", "Default: the cores that affinity and the CPU quota allow",
      [&](const Argument& value) { options.threads = value.count(1, 1024); });
  add(app, "--device", "auto|cpu|gpu", "Default: auto, which uses every GPU that it finds",
      [&](const Argument& value) {
        options.device = static_cast<DeviceChoice>(value.one_of({"auto", "cpu", "gpu"}));
      });
  add(app, "--vram", "SIZE[,SIZE...]",
      "The budget on every GPU, or on each (default: what is free, less a margin)",
      [&](const Argument& value) { options.vram_bytes = value.sizes(); });
  add(app, "--overflow", "auto|cpu|stream",
      "Compute what VRAM cannot hold on the CPU, or stream it through a GPU", [&](const Argument& value) {
        options.overflow = static_cast<Overflow>(value.one_of({"auto", "cpu", "stream"}));
      });
  add(app, "--speculate", "auto|off|lookup|self",
      "Guess tokens from the text or with a low-bit copy, and check many in a pass. Never changes the answer",
      [&](const Argument& value) {
        options.speculate = static_cast<Speculate>(value.one_of({"auto", "off", "lookup", "self"}));
      });
  add(app, "--draft", "MODEL", "A small model with the same tokenizer, which guesses inside the same budget",
      [&](const Argument& value) { options.draft = value.text; });
  add(app, "--runner", "auto|pooling", "pooling embeds or reranks with a model that could also generate",
      [&](const Argument& value) { options.pools = value.one_of({"auto", "pooling"}) == 1; });
}

void add_side_models(CLI::App& app, ModelOptions& options) {
  add(app, "--embedder", "MODEL", "A model for /v1/embeddings, within the same budget",
      [&](const Argument& value) { options.embedder = value.text; });
  add(app, "--reranker", "MODEL", "A model for /v1/rerank and /classify, within the same budget",
      [&](const Argument& value) { options.reranker = value.text; });
}

void add_memory_options(CLI::App& app, ModelOptions& options) {
  add_budget_options(app, options);
  add(app, "--prefill-chunk", "N", "Prompt tokens in one pass (default: chosen by the plan)",
      [&](const Argument& value) { options.prefill_chunk = value.count(1, kMostTokens); });
  add(app, "--tp", "N",
      "GPUs that work on every layer together; 1 is layers in order (default: chosen by the plan)",
      [&](const Argument& value) { options.tp = value.count(1, 32); });
  add(app, "--kv-dtype", "auto|q8", "q8 about halves the KV cache, and is lossy",
      [&](const Argument& value) { options.has_q8_cache = value.one_of({"auto", "q8"}) == 1; });
  add(app, "--pack", "auto|on|off", "Hold bf16 weights in 12 bits each, which loses nothing (default: auto)",
      [&](const Argument& value) {
        const size_t choice = value.one_of({"auto", "on", "off"});
        options.packs = choice == 0 ? std::nullopt : std::optional(choice == 1);
      });
}

void add_narrowing_options(CLI::App& app, const std::function<void(const Argument&)>& quantise,
                           const std::function<void(const Argument&)>& dtype) {
  add(app, "--quantize", "int8|int4", "Round the weights while loading: smaller and faster, but lossy",
      quantise);
  add(app, "--dtype", "bf16|f16", "Round f32 weights to 16 bits while loading, which is lossy", dtype);
}

void add_named_adapters(CLI::App& app, ModelOptions& options) {
  add(app, "--lora", "[NAME=]PATH",
      "A PEFT adapter, which a request's model chooses by NAME; may be repeated",
      [&](const Argument& value) {
        options.adapters.push_back(parse_adapter_option(value.name, value.text));
      })
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_one_adapter(CLI::App& app, ModelOptions& options) {
  add(app, "--lora", "PATH", "A PEFT adapter's folder or Hub id, to run unmerged",
      [&](const Argument& value) {
        if (!options.adapters.empty())
          refuse("--lora: this command takes one adapter. 'snug serve' takes several.");
        options.adapters.push_back({"", parse_adapter_option(value.name, value.text).path});
      })
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_model_options(CLI::App& app, ModelOptions& options) {
  add_common(app, options.model);
  add_one_adapter(app, options);
  add_memory_options(app, options);
  add_narrowing_options(
      app,
      [&](const Argument& value) {
        options.narrowing.quantise = value.one_of({"int8", "int4"}) == 0 ? &kQ80 : &kQ40;
      },
      [&](const Argument& value) {
        options.narrowing.dtype = value.one_of({"bf16", "f16"}) == 0 ? &kBf16 : &kF16;
      });
  add(app, "--concurrency", "N", "Sequences that the KV cache has room for (default: 1)",
      [&](const Argument& value) { options.concurrency = value.count(1, 1024); });
}

void add_image_limit(CLI::App& app, ModelOptions& options) {
  add(app, "--max-image-tokens", "N", "Scale larger images down to so many tokens; 0 turns images off",
      [&](const Argument& value) { options.image_tokens = value.count(0, kMostTokens); });
}

constexpr const char* kTemplateHelp = "A Jinja file, or its text, in place of the model's own template";
constexpr const char* kVariablesHelp = R"(Variables for the template, such as '{"enable_thinking": false}')";

CLI::Option* add_template_options(CLI::App& app, ChatOptions& chat) {
  add(app, "--default-chat-template-kwargs", "JSON", kVariablesHelp,
      [&](const Argument& value) { chat.set_variables(value.name, value.text); });
  return add(app, "--chat-template", "FILE", kTemplateHelp,
             [&](const Argument& value) { chat.set_template(value.name, value.text); });
}

void add_serve(CLI::App& app, ServeCommand& command) {
  const auto keep_as = [&](const std::string& name) {
    return [&command, name](const Argument& value) { command.flags[name] = value.text; };
  };
  add(app, "MODEL", "",
      "As for run. Default: HF_MODEL_ID or its like, /opt/ml/model, /repository, or NIM's cache",
      keep_as("model"));
  add(app, "--host", "ADDRESS", "Default: 127.0.0.1. 0.0.0.0 lets other machines in", keep_as("host"));
  add(app, "--port", "N", "Default: 8080", keep_as("port"));
  add(app, "--socket", "PATH", "Listen on a Unix socket instead",
      [&](const Argument& value) { command.settings.endpoint.socket_path = value.text; });
  add(app, "--parent", "PID", "Run as that process's engine: end with it, and leave it room",
      [&](const Argument& value) { command.parent = value.count(1, INT32_MAX); });
  add(app, "--api-key", "KEY", "Every route but health and the page then needs it. Also API_KEY",
      [&](const Argument& value) {
        if (trim(value.text).empty())
          refuse("--api-key: the key is empty. Give one, or leave the option out.");
        command.settings.api_key = trim(value.text);
      });
  const auto add_list = [&](const std::string& name, const char* value_name, const char* help) {
    add(app, "--" + name, value_name, help, [&command, name](const Argument& value) {
      command.flags[name] += value.text + ",";
    })->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  };
  add_list("cors-allow-origin", "ORIGIN[,...]",
           "Let these sites' pages use the server, such as http://localhost:3000; * is any");
  add_list("allowed-hosts", "NAME[,...]", "Answer to these names too, such as a proxy's; * is any");
  add_named_adapters(app, command.settings.model);
  add(app, "--lora-modules", "", "",
      [&](const Argument& value) { command.flags["lora-modules"] += value.text + server::kValueSeparator; })
      ->expected(1, -1)
      ->allow_extra_args()
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->group("");
  add(app, "--served-model-name", "NAME", "The model's name in the API", keep_as("served-model-name"));
  add(app, "--concurrency", "N", "Sequences that run at once (default: 16, or up to 256 in spare VRAM)",
      keep_as("concurrency"));
  add(app, "--max-queue", "N", "Further requests that may wait (default: 128)", keep_as("max-queue"));
  add(app, "--chat-template", "FILE", kTemplateHelp, keep_as("chat-template"));
  add(app, "--default-chat-template-kwargs", "JSON", kVariablesHelp, keep_as("default-chat-template-kwargs"));
  add(app, "--tool-call-parser", "NAME",
      "The form of tool calls, by vLLM's name (default: from the template)", keep_as("tool-call-parser"));
  add(app, "--reasoning-parser", "NAME", "The form of reasoning, by vLLM's name (default: from the template)",
      keep_as("reasoning-parser"));
  add_output_options(app);
  add_memory_options(app, command.settings.model);
  add(app, "--kv-swap", "SIZE|off",
      "RAM for the KV cache that a GPU evicts (default: up to half of what is spare)",
      [&](const Argument& value) {
        command.settings.model.swap_bytes = value.text == "off" ? 0 : parse_byte_size(value.text, value.name);
      });
  add_image_limit(app, command.settings.model);
  add_side_models(app, command.settings.model);
  add_narrowing_options(app, keep_as("quantize"), keep_as("dtype"));
  for (const std::string& name : server::deployment_flags()) {
    if (app.get_option_no_throw("--" + name) != nullptr) continue;
    const auto turn_on = [&command, name] { command.flags[name] = "true"; };
    (server::is_switch(name) ? app.add_flag_callback("--" + name, turn_on)
                             : add(app, "--" + name, "", "", keep_as(name)))
        ->group("");
  }
  app.footer("The launcher flags and environment variables of TGI, SageMaker, NIM and vLLM are taken too.");
}

// It holds models as the server does.
void add_batch(CLI::App& app, BatchCommand& command) {
  add_serve(app, command.serve);
  for (const char* const name : {"--host", "--hostname", "--port", "--socket", "--parent", "--api-key",
                                 "--max-queue", "--cors-allow-origin", "--allowed-hosts"})
    app.remove_option(app.get_option(name));
  app.get_option("MODEL")->required()->description("As for run");
  app.get_option("--concurrency")->description("Sequences that run at once (default: chosen by the plan)");
  add(app, "INPUT", "", "JSON lines, as for OpenAI's Batch API, gzipped or not. - is standard input",
      [&](const Argument& value) { command.input = value.text; })
      ->required();
  add(app, "--output", "FILE", "A line for each request. If it has some already, the batch resumes",
      [&](const Argument& value) { command.output = value.text; })
      ->required();
  add(app, "--max-new-tokens", "N", "For requests that set no limit (default: 4096)",
      [&](const Argument& value) { command.most_new_tokens = value.count(1, kMostTokens); });
  app.footer("");
}

void add_run(CLI::App& app, RunCommand& command) {
  Request& request = command.request;
  SamplingOptions& sampling = request.sampling;
  add_model_options(app, command.model);
  auto* const prompt = add(app, "PROMPT", "", "Without it, snug reads standard input, or chats on a terminal",
                           [&](const Argument& value) { command.prompt = value.utf8(); });
  auto* const raw = app.add_flag("--raw", command.raw, "Do not apply the model's chat template");
  auto* const system = add(app, "--system", "TEXT", "A system prompt, for the chat template",
                           [&](const Argument& value) { command.system = value.utf8(); });
  system->excludes(raw);
  add_template_options(app, command.model.chat)->excludes(raw);
  auto* const image =
      add(app, "--image", "FILE", "A JPEG, PNG, WebP or GIF to go with the prompt; may be repeated",
          [&](const Argument& value) { command.image_files.push_back(value.text); })
          ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add_image_limit(app, command.model);
  add(app, "--document", "TEXT", "For a reranker: a text to score against the prompt; may be repeated",
      [&](const Argument& value) { command.documents.push_back(value.utf8()); })
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add(app, "--prompt-name", "NAME",
      "For an embedder: which of its prompts goes before the text, such as query",
      [&](const Argument& value) { command.prompt_name = value.utf8(); })
      ->excludes(raw);
  add(app, "--token-ids", "1,2,3", "The exact prompt; needs no tokenizer",
      [&](const Argument& value) { command.token_ids = value.token_ids(); })
      ->excludes(prompt)
      ->excludes(image)
      ->excludes(system);
  add(app, "--max-new-tokens", "N", "Default: 512; in a chat, what the context has left",
      [&](const Argument& value) { request.max_new_tokens = value.count(1, kMostTokens); });
  add(app, "--temperature", "T", "0 is greedy. Sampling defaults come from generation_config.json",
      [&](const Argument& value) { sampling.temperature = value.number(0); });
  add(app, "--top-k", "K", "Sample from the K likeliest tokens; 0 is off",
      [&](const Argument& value) { sampling.top_k = value.count(0, kMostTokens); });
  add(app, "--top-p", "P", "Sample from the likeliest tokens whose probabilities add up to P",
      [&](const Argument& value) { sampling.top_p = value.positive(1); });
  add(app, "--min-p", "P", "Leave out tokens less than P times as likely as the best",
      [&](const Argument& value) { sampling.min_p = value.number(0, 1); });
  add(app, "--repetition-penalty", "R", "Above 1, tokens seen before become less likely",
      [&](const Argument& value) { sampling.repetition_penalty = value.positive(); });
  const auto add_setting = [&](const char* option, const char* name, const char* help, uint32_t least,
                               uint32_t most) {
    add(app, option, "N", help, [&command, name, least, most](const Argument& value) {
      command.settings.emplace_back(name, value.count(least, most));
    });
  };
  add_setting("--min-new-tokens", "min_new_tokens", "The answer cannot end before it has so many tokens", 0,
              kMostTokens);
  add_setting("--no-repeat-ngram-size", "no_repeat_ngram_size",
              "No run of so many tokens may come twice; 0 is off", 0, kMostTokens);
  add_setting("--num-beams", "num_beams", "Search so many beams for a likelier answer; 1 is off", 1,
              kMostBeams);
  add(app, "--seed", "N", "The same seed gives the same answer",
      [&](const Argument& value) { sampling.seed = value.seed(); });
  add(app, "--stop", "TEXT", "End the answer before this text; may be repeated", [&](const Argument& value) {
    if (value.text.empty()) refuse("--stop: the text is empty. Give the text to stop at.");
    request.stops.push_back(value.utf8());
  })->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  app.add_flag("--ignore-eos", request.ignore_eos, "Go on past the model's end-of-sequence token");
}

// `auto` is the same as leaving it out.
std::optional<std::string> spelt(const Argument& value,
                                 const std::vector<std::pair<std::string, std::string>>& spellings) {
  std::vector<std::string> names = {"auto"};
  for (const auto& spelling : spellings) names.push_back(spelling.first);
  const size_t place = value.one_of(names);
  return place == 0 ? std::nullopt : std::optional(spellings[place - 1].second);
}

void add_plan(CLI::App& app, PlanCommand& command) {
  advise::Setup& setup = command.setup;
  const auto add_text = [&](const char* name, const char* value_name, const char* help,
                            std::optional<std::string>& field) {
    add(app, name, value_name, help, [&field](const Argument& value) { field = value.utf8(); });
  };
  const auto add_count = [&](const char* name, const char* help, std::optional<uint32_t>& field,
                             uint32_t most) {
    add(app, name, "N", help, [&field, most](const Argument& value) { field = value.count(1, most); });
  };
  const auto add_size = [&](const char* name, const char* help, std::optional<uint64_t>& field) {
    add(app, name, "SIZE", help,
        [&field](const Argument& value) { field = parse_byte_size(value.text, value.name); });
  };
  add_common(app, command.model);
  add(app, "--engine", "NAME[@VERSION]",
      "snug (the default), vllm, sglang, tgi, nim, llama.cpp, ollama or transformers",
      [&](const Argument& value) { setup.choose_engine(value.text); });
  add_text("--gpu", "NAME[xN][,...]",
           "Such as T4 or A100-80GBx8. With neither this nor --instance: this machine", setup.gpu);
  add_text("--instance", "NAME", "Such as ml.g5.12xlarge, t4-small or GPU-large", setup.instance);
  add_text("--cheapest", "CLOUD",
           "Rank the instances of aws, sagemaker, gcp, azure, hf-endpoints or hf-spaces", command.cloud);
  add_text("--catalogue", "FILE", "More GPUs and instances. Also SNUG_CATALOGUE", setup.catalogue);
  add_text("--html", "FILE", "Also write the plan as a page", command.html_file);
  add_size("--disk", "The disk's size", setup.disk_bytes);
  add_count("--tp", "Tensor parallel size, or TGI's shards", setup.tp, 1024);
  add_count("--pp", "Pipeline parallel size", setup.pp, 1024);
  add_count("--workers", "Copies of the model, under transformers", setup.workers, 1024);
  add_count("--concurrency", "Sequences that must fit at once", setup.concurrency, 1024);
  add_count("--max-sequences", "A server's limit on sequences, which need not all fit", setup.max_sequences,
            65536);
  add_count("--batch", "For transformers: sequences on each GPU in one step", setup.batch, 65536);
  add(app, "--extra-memory", "[-]SIZE",
      "What the engine takes on each GPU beyond the estimate, as adapters do", [&](const Argument& value) {
        const bool is_negative = value.text.starts_with('-');
        const auto bytes = static_cast<int64_t>(
            std::min(parse_byte_size(value.text.substr(is_negative ? 1 : 0), value.name), uint64_t{1} << 50));
        setup.extra_bytes = is_negative ? -bytes : bytes;
      });
  app.add_flag("--calibrated", setup.is_calibrated,
               "That figure is from a real start-up, so allow for less error");
  const auto add_choice = [&](const char* name, const std::vector<std::string>& choices, const char* help,
                              std::optional<std::string>& field) {
    add(app, name, join(choices, "|"), help,
        [&field, choices](const Argument& value) { field = choices[value.one_of(choices)]; });
  };
  add_choice("--attention", {"sdpa", "eager"}, "For transformers", setup.attention);
  add(app, "--gpu-layers", "N", "For llama.cpp and Ollama: layers on the GPUs",
      [&](const Argument& value) { setup.gpu_layers = value.count(0, 99999); });
  add(app, "--cpu-moe-layers", "N", "For llama.cpp: layers whose experts stay in RAM",
      [&](const Argument& value) { setup.cpu_moe_layers = value.count(0, 99999); });
  add(app, "--flash-attn", "on|off", "For llama.cpp and Ollama",
      [&](const Argument& value) { setup.flash_attention = value.one_of({"on", "off"}) == 0; });

  advise::Training& training = setup.training;
  add_choice("--train", {"full", "lora", "qlora"}, "Plan fine-tuning under transformers' Trainer",
             training.method);
  add_count("--gradient-accumulation", "Batches that add up to one step", training.accumulation_steps, 65536);
  add_count("--lora-rank", "On all linear layers (default: 16)", training.lora_rank, 4096);
  add_text("--optimizer", "NAME", "As TrainingArguments names it (default: adamw_torch_fused)",
           training.optimizer);
  add_choice("--sharding", {"ddp", "zero1", "zero2", "zero3", "fsdp"}, "How training uses several GPUs",
             training.sharding);
  add_choice("--offload", {"optimizer", "all"}, "What ZeRO or FSDP keeps in RAM", training.offload);
  app.add_flag("--gradient-checkpointing", training.checkpoints_gradients,
               "Compute activations again in the backward pass");
  app.add_flag("--fused-loss", training.fuses_loss, "Never hold all the logits, as with Liger's kernels");
  for (const char* const name : {"--gradient-accumulation", "--lora-rank", "--optimizer", "--sharding",
                                 "--offload", "--gradient-checkpointing", "--fused-loss"})
    app.get_option(name)->needs("--train");
  app.callback([&app, &setup] {
    if (setup.training.method && app.count("--engine") == 0) setup.engine = advise::Engine::transformers;
  });
  add_count("--startup-timeout", "Seconds that the platform waits", setup.startup_seconds, 86400);
  add(app, "--gpu-memory-utilization", "F", "The engine's share of each GPU",
      [&](const Argument& value) { setup.utilisation = value.positive(1); });
  add(app, "--device-map", "auto|sequential|none", "For transformers", [&](const Argument& value) {
    setup.device_map =
        spelt(value, {{"balanced", "auto"}, {"sequential", "sequential"}, {"none", "none"}}).value_or("auto");
  });
  add_size("--max-memory", "For transformers: what the weights may take of each GPU", setup.max_memory_bytes);
  app.add_flag("--enforce-eager", setup.is_eager, "For vLLM: no CUDA graphs");
  app.add_flag("--serve", setup.serves, "For snug: plan `serve`, not `run`");
  add_count("--prompt-tokens",
            "For snug: plan a `run` with a prompt so long. For a server: the length of each of --concurrency "
            "sequences",
            setup.prompt_tokens, kMostTokens);

  add_budget_options(app, setup.options);
  add_image_limit(app, setup.options);
  add_side_models(app, setup.options);
  add_named_adapters(app, setup.options);
  add_count("--prefill-chunk", "Prompt tokens in one pass", setup.batch_tokens, kMostTokens);
  add(app, "--dtype", "f32|f16|bf16", "What the weights are loaded as", [&](const Argument& value) {
    setup.dtype = spelt(value, {{"f32", "f32"},
                                {"fp32", "f32"},
                                {"float32", "f32"},
                                {"f16", "f16"},
                                {"fp16", "f16"},
                                {"float16", "f16"},
                                {"half", "f16"},
                                {"bf16", "bf16"},
                                {"bfloat16", "bf16"}});
  });
  add(app, "--kv-dtype", "fp8|q8|q4", "A quantised KV cache, which is lossy", [&](const Argument& value) {
    setup.kv_dtype = spelt(value, {{"fp8", "fp8"},
                                   {"fp8_e4m3", "fp8"},
                                   {"fp8_e5m2", "fp8"},
                                   {"q8", "q8"},
                                   {"q8_0", "q8"},
                                   {"q4", "q4"},
                                   {"q4_0", "q4"}});
  });
  add(app, "--quantize", "fp8|int8|int4|TYPE",
      "Quantise the weights, which is lossy. TYPE is GGUF's, such as Q4_K_M", [&](const Argument& value) {
        const std::string type = to_lower(value.utf8());
        const bool is_gguf_type = type.starts_with('q') || type.starts_with("iq") ||
                                  type.starts_with("mxfp4") || type.ends_with("f16") || type == "f32";
        setup.quantise =
            is_gguf_type ? type : spelt(value, {{"fp8", "fp8"}, {"int8", "int8"}, {"int4", "int4"}});
      });
}

void add_tokenize(CLI::App& app, TokenizeCommand& command) {
  add_common(app, command.model);
  auto* const text = add(app, "TEXT", "", "Default: standard input",
                         [&](const Argument& value) { command.text = value.utf8(); });
  add(app, "--messages", "FILE", "A JSON list of messages, to render with the chat template",
      [&](const Argument& value) { command.messages_file = value.text; })
      ->excludes(text);
  add_template_options(app, command.chat)->needs("--messages");
}

void add_explain(CLI::App& app, ExplainCommand& command) {
  explain::Hints& hints = command.hints;
  add(app, "LOG", "", "A log in any form, gzipped or not. Default: standard input",
      [&](const Argument& value) { command.log = value.text; });
  add(app, "--model", "MODEL", "The model, if the log does not name it",
      [&](const Argument& value) { hints.model = value.utf8(); });
  add(app, "--gpu", "NAME[xN][,...]", "The machine's GPUs, such as T4x4",
      [&](const Argument& value) { hints.gpu = value.utf8(); });
  add(app, "--instance", "NAME", "Or its instance type, such as ml.g5.12xlarge",
      [&](const Argument& value) { hints.instance = value.utf8(); });
  app.add_flag("--offline", hints.is_offline, "Do not ask the Hub for the model's config");
  add_output_options(app);
}

void add_bench(CLI::App& app, BenchCommand& command) {
  add_model_options(app, command.model);
  add(app, "--prompt-tokens", "N", "Default: 512",
      [&](const Argument& value) { command.prompt_tokens = value.count(1, kMostTokens); });
  add(app, "--new-tokens", "N", "Default: 32",
      [&](const Argument& value) { command.new_tokens = value.count(2, kMostTokens); });
}

void add_perplexity(CLI::App& app, PerplexityCommand& command) {
  add_model_options(app, command.model);
  for (const char* const only_for_new_tokens : {"--speculate", "--draft", "--runner"})
    app.remove_option(app.get_option(only_for_new_tokens));
  add(app, "FILE", "", "A text file of any length, or - for standard input", [&](const Argument& value) {
    command.file = value.text;
  })->required();
  add(app, "--max-windows", "N", "Stop after so many windows of --context tokens (512)",
      [&](const Argument& value) { command.most_windows = value.count(1, kMostTokens); });
}

void add_remove(CLI::App& app, RemoveCommand& command) {
  add(app, "MODEL", "", "A name that 'snug list' shows. With :TAG or @revision, only those files",
      [&](const Argument& value) { command.models.push_back(value.text); })
      ->required()
      ->expected(1, -1)
      ->allow_extra_args()
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  add_output_options(app);
}

std::vector<CommandOutline> outline_of(const CLI::App& app) {
  std::vector<CommandOutline> commands;
  for (const CLI::App* const command : app.get_subcommands({})) {
    CommandOutline& outline =
        commands.emplace_back(CommandOutline{command->get_name(), command->get_description()});
    for (const CLI::Option* const option : command->get_options()) {
      if (option->get_group().empty() || option->get_lnames().empty()) continue;
      outline.options.push_back(
          {option->get_lnames()[0], option->get_type_name(), option->get_description()});
    }
  }
  return commands;
}

}  // namespace

Command parse_arguments(const std::vector<std::string>& arguments, Terminal& terminal) {
  const auto options_end = std::ranges::find(arguments, "--");
  const auto has_word = [&](const char* word) {
    return std::find(arguments.begin(), options_end, word) != options_end;
  };
  terminal.wants_json = has_word("--json");
  // CLI11 would take it for the end of the command, and drop it.
  if (has_word("++")) refuse("'++' cannot be an argument by itself. Put -- before it, or write --stop=++.");
  CLI::App app("snug runs large language models inside a memory budget, across VRAM, RAM and disk.", "snug");
  app.set_version_flag("--version", "")->description("Print the version, the back ends and the CPU path");
  app.require_subcommand(0, 1);
  RunCommand run;
  TokenizeCommand tokenize;
  BenchCommand bench;
  PerplexityCommand perplexity;
  ServeCommand serve;
  BatchCommand batch;
  PlanCommand plan;
  ExplainCommand explain;
  PullCommand pull;
  RemoveCommand remove;
  // Adding every command's options takes over 10 ms, so a command gets them only if it may be needed.
  const auto is_given = [&](const char* word) {
    return std::ranges::find(arguments, word) != arguments.end();
  };
  const auto add_command = [&](const char* name, const char* help, auto add_options, auto&... fields) {
    CLI::App& command = *app.add_subcommand(name, help);
    if (is_given(name) || is_given("completions")) add_options(command, fields...);
  };
  add_command("run", "Answer a prompt, or chat", add_run, run);
  add_command("serve", "Serve the APIs of TGI, OpenAI and SageMaker", add_serve, serve);
  add_command("batch", "Answer a file of requests, and resume if stopped", add_batch, batch);
  add_command("plan", "Say what will fit, with snug or another engine, before renting anything", add_plan,
              plan);
  add_command("explain", "Find the cause in the log of a crash, and a fix", add_explain, explain);
  add_command("tokenize", "Print the token ids of a text or a chat", add_tokenize, tokenize);
  add_command("bench", "Measure speed beside this machine's limits", add_bench, bench);
  add_command("perplexity", "Measure how well a model predicts a text", add_perplexity, perplexity);
  add_command("devices", "List the CPU, RAM and GPUs, and why any cannot be used", add_output_options);
  add_command("pull", "Download a model into the cache, without running it", add_common, pull.model);
  add_command("list", "List the models in the cache, and the disk that they take", add_output_options);
  add_command("rm", "Remove models from the cache", add_remove, remove);
  Shell shell{};
  add(*app.add_subcommand("completions", "Print a script that completes snug's words in a shell"), "SHELL",
      "bash|zsh|fish", "",
      [&](const Argument& value) { shell = static_cast<Shell>(value.one_of({"bash", "zsh", "fish"})); })
      ->required();

  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion&) {
    return PrintCommand{version_text()};
  } catch (const CLI::ParseError& error) {
    const std::string command =
        app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    refuse("{}. See 'snug {}--help'.", printable(error.what()), command);
  }
  if (app.get_subcommands().empty())
    refuse("no command was given. Try 'snug run MODEL \"Hello\"', or see 'snug --help'.");
  const CLI::App& chosen = *app.get_subcommands()[0];
  if (chosen.get_name() == "completions") return PrintCommand{completion_script(shell, outline_of(app))};
  terminal.wants_json = chosen.count("--json") > 0;
  terminal.is_quiet = chosen.count("--quiet") > 0;
  if (chosen.get_name() == "run") return run;
  if (chosen.get_name() == "serve") return serve;
  if (chosen.get_name() == "batch") return batch;
  if (chosen.get_name() == "plan") return plan;
  if (chosen.get_name() == "explain") return explain;
  if (chosen.get_name() == "tokenize") return tokenize;
  if (chosen.get_name() == "perplexity") return perplexity;
  if (chosen.get_name() == "devices") return DevicesCommand{};
  if (chosen.get_name() == "pull") return pull;
  if (chosen.get_name() == "list") return ListCommand{};
  if (chosen.get_name() == "rm") return remove;
  return bench;
}

}  // namespace snug::cli

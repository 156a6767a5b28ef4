#include "server/deployment/deployment.h"

#include <gmock/gmock.h>

#include "support/support.h"

namespace snug::server {
namespace {

using testing::HasSubstr;
using testing::Not;

class Deployment : public testing::Test, public Reporter {
 protected:
  void note(std::string_view message) override { log.append(message).append("\n"); }

  Settings apply(const Flags& variables, const Flags& flags = {}) {
    const auto environment = [&](const std::string& name) -> std::optional<std::string> {
      if (!variables.contains(name)) return std::nullopt;
      return variables.at(name);
    };
    Settings settings;
    apply_deployment(flags, environment, settings, *this, root.path());
    return settings;
  }

  TempFolder root;
  std::string log;
};

TEST_F(Deployment, SaysWhatBecomesOfEachSetting) {
  const Settings settings = apply({{"HF_MODEL_ID", "acme/big"},
                                   {"HF_MODEL_REVISION", "v2"},
                                   {"SM_NUM_GPUS", "1"},
                                   {"SAGEMAKER_MODEL_SERVER_WORKERS", "4"},
                                   {"MAX_INPUT_LENGTH", "1024"},
                                   {"MAX_TOTAL_TOKENS", "2048"},
                                   {"SAGEMAKER_BIND_TO_PORT", "9000"},
                                   {"HF_MODEL_QUANTIZE", "bitsandbytes"},
                                   {"HF_TASK", "text-generation"},
                                   {"API_KEY", "sesame\n"}});
  EXPECT_EQ(settings.model.model, "acme/big@v2");
  EXPECT_EQ(settings.served_name, "acme/big");
  EXPECT_EQ(settings.model.context_tokens, 2048U);
  EXPECT_EQ(settings.most_input_tokens, 1024U);
  EXPECT_EQ(settings.endpoint.port, 9000U);
  EXPECT_EQ(settings.endpoint.host, "127.0.0.1");
  EXPECT_EQ(settings.api_key, "sesame");
  EXPECT_EQ(settings.task, "") << "the other settings are TGI's";
  EXPECT_THAT(log, HasSubstr("SM_NUM_GPUS=1: ignored: snug places the model by bytes over every GPU"));
  EXPECT_THAT(log, HasSubstr("SAGEMAKER_MODEL_SERVER_WORKERS=4: ignored: one copy"));
  EXPECT_THAT(log, HasSubstr("HF_MODEL_QUANTIZE=bitsandbytes: taken as --quantize int8, which is lossy"));
  EXPECT_THAT(log, Not(HasSubstr("sesame")));
}

TEST_F(Deployment, ABlankKeyNeverLeavesTheServerOpen) {
  const Flags model = {{"model", "acme/big"}};
  for (const char* const name : {"API_KEY", "VLLM_API_KEY"}) {
    for (const char* const blank : {"", " \n"})
      EXPECT_TRUE(is_refused({name, "empty"}, [&] { return apply({{name, blank}}, model); }));
  }
  EXPECT_EQ(apply({{"API_KEY", ""}, {"VLLM_API_KEY", "sesame"}, {"PORT", ""}}, model).api_key, "sesame");
}

TEST_F(Deployment, TakesOriginsInEachLaunchersForm) {
  const std::vector<std::string> both = {"https://a.example", "http://localhost:3000"};
  for (const char* const text :
       {"https://A.example/, http://localhost:3000", R"(["https://a.example","http://localhost:3000"])"})
    EXPECT_EQ(apply({{"MODEL_ID", "acme/big"}, {"CORS_ALLOW_ORIGIN", text}}).endpoint.allowed_origins, both);
  for (const char* const text :
       {"a.example", "https://*.example", "https://a.example/app", "https://a\r\nX:1"})
    EXPECT_TRUE(is_refused({"not an origin"}, [&] { return apply({{"CORS_ALLOW_ORIGIN", text}}); }));
  EXPECT_TRUE(
      is_refused({"without a scheme"}, [&] { return apply({}, {{"allowed-hosts", "a.example:80"}}); }));
}

TEST_F(Deployment, MapsTheQuantisingOfOthersToOurs) {
  const auto narrowing = [&](const char* name, const char* value) {
    return apply({{"MODEL_ID", "acme/big"}, {name, value}}).model.narrowing;
  };
  EXPECT_EQ(narrowing("QUANTIZE", "EETQ"), Narrowing{&kQ80});
  EXPECT_EQ(narrowing("HF_MODEL_QUANTIZE", "bitsandbytes-nf4"), Narrowing{&kQ40});
  EXPECT_EQ(narrowing("QUANTIZE", "gptq"), Narrowing{});
  EXPECT_EQ(narrowing("DTYPE", "bfloat16"), Narrowing{.dtype = &kBf16});
  EXPECT_EQ(narrowing("OPTION_DTYPE", "fp16"), Narrowing{.dtype = &kF16});
  EXPECT_EQ(narrowing("DTYPE", "auto"), Narrowing{});
  EXPECT_TRUE(is_refused({"QUANTIZE", "int3"}, [&] { narrowing("QUANTIZE", "int3"); }));
}

TEST_F(Deployment, FlagsBeatPassedFlagsWhichBeatVariables) {
  const Settings settings = apply({{"MODEL_ID", "acme/other"},
                                   {"PORT", "80"},
                                   {"NIM_MAX_MODEL_LEN", "100"},
                                   {"NIM_PASSTHROUGH_ARGS", "--port=81 --enforce-eager --max-model-len 200"}},
                                  {{"model", "acme/big"}, {"port", "82"}});
  EXPECT_EQ(settings.model.model, "acme/big");
  EXPECT_EQ(settings.endpoint.port, 82U);
  EXPECT_EQ(settings.model.context_tokens, 200U);
  EXPECT_THAT(log, HasSubstr("PORT=80: ignored, since --port is given"));
}

TEST_F(Deployment, RefusesByNameWhatWouldChangeAnswersOrMakesNoSense) {
  const Flags refused = {{"ROPE_SCALING", "dynamic"},     {"NIM_PEFT_SOURCE", "/no/folder"},
                         {"HF_TASK", "fill-mask"},        {"MAX_TOTAL_TOKENS", "lots"},
                         {"CUDA_MEMORY_FRACTION", "1.5"}, {"NIM_PASSTHROUGH_ARGS", "--tool-parser-plugin x"}};
  for (const auto& setting : refused)
    EXPECT_TRUE(is_refused({setting.first}, [&] { apply({{"MODEL_ID", "acme/big"}, setting}); }));
}

TEST_F(Deployment, TakesVllmsChatFlagsFromVariablesAndQuotedWords) {
  const Settings settings =
      apply({{"MODEL_ID", "acme/big"},
             {"OPTION_REASONING_PARSER", "qwen3"},
             {"NIM_PASSTHROUGH_ARGS",
              R"(--enable-auto-tool-choice --tool-call-parser=glm47  --chat-template "{{ messages }} \"a\"")"
              R"( --default-chat-template-kwargs '{"enable_thinking": false}')"}});
  const ChatOptions& chat = settings.model.chat;
  EXPECT_EQ(chat.call_parser, "glm47");
  EXPECT_EQ(chat.reasoning_parser, "qwen3");
  EXPECT_EQ(chat.chat_template.value().text, R"({{ messages }} "a")");
  EXPECT_EQ(chat.variables.dump(), R"({"enable_thinking": false})");
  EXPECT_TRUE(is_refused({"never closed"}, [&] { apply({{"NIM_PASSTHROUGH_ARGS", "--chat-template 'a"}}); }));
}

TEST_F(Deployment, FindsTheModelWhereEachPlatformPutsIt) {
  EXPECT_TRUE(is_refused({"HF_MODEL_ID"}, [&] { apply({}); }));

  const std::string snapshot = "cache/ngc/hub/models--nim--meta--llama3-8b-instruct/snapshots/hf";
  root.write("cache/ngc/hub/models--nim--meta--llama3-8b-instruct/snapshots/a100-engine/config.json", "{}");
  root.write(snapshot + "/config.json", "{}");
  root.write(snapshot + "/model-00001-of-00004.safetensors", "");
  const Flags nim = {{"NIM_CACHE_PATH", root.path() + "/cache"}};
  EXPECT_EQ(apply(nim).model.model, root.path() + "/" + snapshot);
  EXPECT_EQ(apply(nim).served_name, "meta/llama3-8b-instruct");
  EXPECT_EQ(apply(nim, {{"model", "meta/llama3-8b-instruct"}}).model.model, root.path() + "/" + snapshot);
  EXPECT_EQ(apply({{"NIM_MODEL_NAME", "hf://acme/big"}, {"NIM_SERVED_MODEL_NAME", "mine"}}).served_name,
            "mine");

  for (const std::string folder : {"repository", "opt/ml/model"}) {
    root.write(folder + "/config.json", "{}");
    EXPECT_EQ(apply(nim).model.model, root.path() + "/" + folder);
  }
}

}  // namespace
}  // namespace snug::server

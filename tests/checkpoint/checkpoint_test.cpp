#include "checkpoint/checkpoint.h"

#include <unistd.h>

#include "base/mutation.h"
#include "base/string_util.h"
#include "checkpoint/model_folder.h"
#include "checkpoint/weight_files.h"
#include "support/support.h"

namespace snug {
namespace {

using Names = std::vector<std::string>;

const std::string kHeader = R"({"__metadata__": {"format": "pt"},
  "b": {"dtype": "I64", "shape": [], "data_offsets": [12, 20]},
  "empty": {"dtype": "F32", "shape": [0, 3], "data_offsets": [12, 12]},
  "a": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}}  )";

std::string header_with(std::string_view from, std::string_view to) {
  return std::string(kHeader).replace(kHeader.find(from), from.size(), to);
}

TEST(Safetensors, GivesEachTensorsPlace) {
  const TempFolder folder;
  const Checkpoint checkpoint = read_checkpoint(folder.write("any.name", safetensors_file(kHeader, 20)));
  ASSERT_EQ(checkpoint.tensors.size(), 3U);
  const StoredTensor& a = checkpoint.tensors.at("a");
  const StoredTensor& b = checkpoint.tensors.at("b");
  EXPECT_EQ(a.dtype + format_shape(a.shape) + b.dtype + format_shape(b.shape), "BF16[2, 3]I64[]");
  EXPECT_EQ(a.encoding, &kBf16);
  EXPECT_EQ(b.encoding, nullptr);
  EXPECT_EQ(b.offset_bytes, 8 + kHeader.size() + 12);
  EXPECT_EQ(b.size_bytes, 8U);
}

TEST(Safetensors, AHeaderLengthMayLookLikeAnotherFormat) {
  const TempFolder folder;
  for (const size_t header_bytes : {0x0280, 0x088b1f}) {  // A pickle; gzip.
    std::string header = kHeader;
    header.resize(header_bytes, ' ');
    EXPECT_EQ(read_checkpoint(folder.write("f", safetensors_file(header, 20))).tensors.size(), 3U);
  }
}

TEST(Safetensors, DamageIsNamed) {
  const auto changed = [](std::string_view from, std::string_view to) {
    return safetensors_file(header_with(from, to), 20);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "truncated"},
      {safetensors_file(kHeader, 19), "truncated"},
      {safetensors_file(kHeader, 0).substr(0, 50), "truncated"},
      {safetensors_file(kHeader, 21), "accounts for"},
      {little_endian(1U << 30, 8) + "{}", "limit"},
      {changed("[12, 20]", "[11, 19]"), "overlap"},
      {changed("[12, 20]", "[20, 12]"), "lacks a valid"},
      {changed("I64", "I65"), "lacks a valid"},
      {changed("[2, 3]", "[2, -3]"), "lacks a valid"},
      {changed("[2, 3]", "[2, 4]"), "does not match"},
      {changed("[0, 3]", "[4294967296, 4294967296]"), "does not match"},
      {changed("empty", "a"), "twice"},
      {changed("}}", "}"), "JSON"},
      {"<!DOCTYPE html>", "not a safetensors, GGUF or PyTorch file"},
      {"GGUF\3 and so on", "GGUF"},
      {"BZh91AY&SY", "bzip2"}};
  const TempFolder folder;
  for (const auto& damaged : cases) {
    const std::string path = folder.write("model.safetensors", damaged.first);
    EXPECT_TRUE(is_refused({path, damaged.second}, [&] { read_checkpoint(path); }));
  }
}

TEST(Safetensors, SurvivesMutation) {
  const TempFolder folder;
  int round = 0;
  read_mutations(safetensors_file(kHeader, 20), 1000, [&](const std::string& bytes) {
    expect_inside_file(read_checkpoint(folder.write(std::to_string(++round), bytes)), bytes.size());
  });
}

// Each name is a file of weights with a tensor of its own, or is NAME=CONTENT.
struct Folder : TempFolder {
  explicit Folder(const Names& names) {
    for (const std::string& name : names) {
      const size_t equals = name.find('=');
      write(name.substr(0, equals),
            equals == std::string::npos ? safetensors_with(name) : name.substr(equals + 1));
    }
  }

  [[nodiscard]] std::string below(const std::string& full) const { return full.substr(path().size() + 1); }
  [[nodiscard]] std::string chosen(const std::string& name = "") const {
    Names files = read_checkpoint(join_path(path(), name)).files;
    for (std::string& file : files) file = below(file);
    return join(files, " ");
  }
};

std::string index_of(const std::string& name, const std::string& first, const std::string& second) {
  return fmt::format(R"({}.index.json={{"weight_map": {{"x": "{}", "y": "{}"}}}})", name, first, second);
}

TEST(WeightSets, TheBestInAFolderIsChosen) {
  const std::string gptq = "gptq_model-4bit-128g";
  const std::string first = "model-00001-of-00002.safetensors";
  const std::string second = "model-00002-of-00002.safetensors";
  const std::string index = index_of("model.safetensors", first, second);
  const std::vector<std::pair<Names, std::string>> cases = {
      {{"model.safetensors", "pytorch_model.bin", "a.safetensors", index, first, second},
       "model.safetensors"},
      {{index, first, second, "consolidated.safetensors", "pytorch_model.bin"}, first + " " + second},
      {{first, second, "consolidated.safetensors"}, first + " " + second},
      {{index, "pytorch_model.bin"}, "pytorch_model.bin"},
      {{index, first, "pytorch_model.bin"}, "pytorch_model.bin"},
      {{index, "model-00001-of-00001.safetensors"}, "model-00001-of-00001.safetensors"},
      {{index_of("pytorch_model.bin", "a/1.bin", "2.bin"), "a/1.bin", "2.bin"}, "2.bin a/1.bin"},
      {{"pytorch_model.bin", "value_head.safetensors"}, "pytorch_model.bin"},
      {{"m.pt", "optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin", "._m.pt"}, "m.pt"},
      {{"m.bin", "m.safetensors", "adapter_model.safetensors"}, "m.safetensors"},
      {{"m-1-of-2.bin", "m-2-of-2.bin", "extra.bin"}, "m-1-of-2.bin m-2-of-2.bin"},
      {{"m-00-of-01.bin", "m-01-of-01.bin"}, "m-00-of-01.bin m-01-of-01.bin"},
      {{"m-00-of-02.bin", "m-01-of-02.bin"}, "m-00-of-02.bin m-01-of-02.bin"},
      {{"Model.SafeTensors", "a.safetensors"}, "Model.SafeTensors"},
      {{R"(quantize_config.json={"model_file_base_name": "b"})", "a.safetensors", "b.bin"}, "b.bin"},
      {{R"(quantize_config.json={"model_file_base_name": "old"})", gptq + ".bin", "pytorch_model.bin"},
       gptq + ".bin"}};
  for (const auto& [names, expected] : cases) EXPECT_EQ(Folder(names).chosen(), expected);
  EXPECT_EQ(Folder({first, second}).chosen(second), first + " " + second);
}

TEST(WeightSets, WhatCannotBeChosenIsExplained) {
  const std::vector<std::pair<Names, std::string>> cases = {
      {{"optimizer.pt"}, "no model.safetensors"},
      {{"a.safetensors", "b.safetensors"}, "several sets of weights (a.safetensors, b.safetensors)"},
      {{"model-00002-of-00002.safetensors", "stray.bin"}, "model-00001-of-00002.safetensors: this file"},
      {{index_of("model.safetensors", "a", "b")}, "(1 of 2) is missing"},
      {{index_of("model.safetensors", "a", "../b")}, "outside"},
      {{index_of("model.safetensors", "a", "/b")}, "outside"},
      {{"model.safetensors.index.json={}"}, "weight_map"},
      {{"m-1-of-2.bin=" + safetensors_with("t"), "m-2-of-2.bin=" + safetensors_with("t")},
       "also in m-1-of-2.bin"},
      {{"m.Q4_K_M.gguf", "m.Q8_0.gguf"}, "several"},
      {{"ggml-model-q4_0.bin"}, "GGML"},
      {{"tf_model.h5"}, "TensorFlow"}};
  for (const auto& refused : cases) {
    const Folder folder(refused.first);
    EXPECT_TRUE(is_refused({folder.path(), refused.second}, [&] { return folder.chosen(); }));
  }
}

TEST(ModelFolders, AreFoundBelowWhatWrapsThem) {
  FileTree tree;
  const std::vector<std::pair<Names, std::string>> cases = {
      {{"config.json", "checkpoint-5/config.json"}, ""},
      {{"tokenizer.json", "onnx/config.json"}, ""},
      {{"opt/ml/model/config.json", "__MACOSX/config.json", ".git/config.json"}, "opt/ml/model"},
      {{"m/config.json", "code/config.json", "t/tokenizer.json", "logs/a"}, "m"},
      {{"snapshots/1/config.json", "snapshots/2/config.json", "refs/main=1\n", "blobs/a"}, "snapshots/1"},
      {{"snapshots/2/config.json", "blobs/a"}, "snapshots/2"},
      {{"a/b/config.json", "c/d"}, ""}};
  for (const auto& [names, expected] : cases) {
    const Folder folder(names);
    EXPECT_EQ(folder.below(find_model_folder(tree, folder.path() + "/")), expected);
  }
  const Folder deep({"a/b/config.json", "c/d"});
  EXPECT_EQ(deep.below(require_model_folder(tree, deep.path())), "a/b");
  EXPECT_TRUE(is_refused({"it holds d."}, [&] { require_model_folder(tree, deep.path() + "/c"); }));
  const Folder two({"a/config.json", "b/config.json"});
  EXPECT_TRUE(is_refused({"several models (a, b)"}, [&] { find_model_folder(tree, two.path()); }));
}

TEST(ModelFolders, CodeIsLookedForOnTheWayToTheModel) {
  FileTree tree;
  const Folder folder({"a/code/x", "a/m/config.json", "b/code/m/config.json"});
  const std::string& top = folder.path();
  EXPECT_TRUE(has_code_folder(tree, top, top + "/a/m"));
  EXPECT_FALSE(has_code_folder(tree, top + "/a/m", top + "/a/m"));
  EXPECT_FALSE(has_code_folder(tree, top, top + "/b/code/m"));
}

TEST(ModelFolders, ABrokenLinkIsNotAnAbsentFile) {
  FileTree tree;
  const Folder folder({"config.json", "README.md", "additional_chat_templates/a.jinja"});
  EXPECT_EQ(find_settings_files(tree, folder.path()),
            (Names{"config.json", "additional_chat_templates/a.jinja"}));
  ASSERT_EQ(symlink("../../blobs/1", (folder.path() + "/generation_config.json").c_str()), 0);
  EXPECT_TRUE(is_refused({"generation_config.json", "broken link"},
                         [&] { find_settings_files(tree, folder.path()); }));
}

}  // namespace
}  // namespace snug

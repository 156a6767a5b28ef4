#include "text/pipeline/post_processor.h"

namespace snug {
namespace {

class SurroundReader {
 public:
  explicit SurroundReader(size_t id_limit) : id_limit_(id_limit) {}

  // Each step goes around the earlier ones.
  void add_step(const Settings& step) {
    const std::string& type = step.type();
    inserted_before_ = 0;
    if (type == "ByteLevel") {
      step.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});  // It changes only offsets.
    } else if (type == "TemplateProcessing") {
      add_template(step);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      step.allow_only({"cls", "sep", "add_prefix_space", "trim_offsets"});
      for (const std::string_view key : {"cls", "sep"}) {
        if (step.list(key).size() != 2)
          step.refuse_damaged("'cls' and 'sep' must each be a token and its id");
        add_id(step, step.list(key)[1], key == "sep");
      }
    } else {
      step.refuse_type();
    }
  }

  Surround result;

 private:
  void add_template(const Settings& step) {
    step.allow_only({"single", "pair", "special_tokens"});
    size_t texts = 0;
    for (const Json& json : step.list("single")) {
      const Settings item(json, step.place());
      if (item.has("Sequence")) {
        ++texts;
        continue;
      }
      const Settings token = step.child("special_tokens").child(item.child("SpecialToken").word("id"));
      for (const Json& id : token.list("ids")) add_id(token, id, texts > 0);
    }
    if (texts != 1) step.refuse_unsupported("a template that does not hold the text exactly once");
  }

  void add_id(const Settings& step, const Json& id, bool is_after) {
    if (!id.is_integer() || static_cast<uint64_t>(id.integer()) >= id_limit_) {
      step.refuse_damaged("a special token's id is not in the vocabulary");
    }
    if (result.before.size() + result.after.size() == Surround::kMostIds) {
      step.refuse_unsupported("so many special tokens around a text");
    }
    const auto token = static_cast<TokenId>(id.integer());
    if (is_after) {
      result.after.push_back(token);
    } else {
      result.before.insert(result.before.begin() + inserted_before_++, token);
    }
  }

  size_t id_limit_;
  ptrdiff_t inserted_before_ = 0;
};

}  // namespace

Surround read_post_processor(const Settings& description, size_t id_limit) {
  SurroundReader reader(id_limit);
  for (const Settings& step : description.steps("processors")) reader.add_step(step);
  return reader.result;
}

}  // namespace snug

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
    const bool is_first = result.before.empty() && result.after.empty();
    if (type == "ByteLevel") {
      step.allow_only({"add_prefix_space", "trim_offsets", "use_regex"});  // It changes only offsets.
    } else if (type == "TemplateProcessing") {
      add_template(step);
      result.pair = is_first ? read_pair(step) : std::nullopt;
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      step.allow_only({"cls", "sep", "add_prefix_space", "trim_offsets"});
      for (const std::string_view key : {"cls", "sep"}) {
        if (step.list(key).size() != 2)
          step.refuse_damaged("'cls' and 'sep' must each be a token and its id");
        add_id(step, step.list(key)[1], key == "sep");
      }
      result.pair = {result.before, result.after, result.after, 1};
      if (type == "RobertaProcessing")
        result.pair = {result.before, {result.after[0], result.after[0]}, result.after, std::nullopt};
      if (!is_first) result.pair.reset();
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

  // Most models never get a pair, so an odd template for one is no fault until then.
  [[nodiscard]] std::optional<PairSurround> read_pair(const Settings& step) const {
    const Json& items = step.json()["pair"];
    if (!items.is_array()) return std::nullopt;
    PairSurround pair{.untyped_between = std::nullopt};
    size_t texts = 0;
    for (const Json& item : items.array()) {
      const bool is_text = item["Sequence"].is_object();
      const Json& part = item[is_text ? "Sequence" : "SpecialToken"];
      if (!part["id"].is_string() || !part["type_id"].is_integer()) return std::nullopt;
      const int64_t type = part["type_id"].integer();
      if (type == 1 && texts == 1 && !pair.untyped_between) pair.untyped_between = pair.between.size();
      if (type != (pair.untyped_between ? 1 : 0)) return std::nullopt;
      if (is_text) {
        if (texts == 2 || part["id"].string() != (texts++ == 0 ? "A" : "B")) return std::nullopt;
        continue;
      }
      const Json& ids = step.json()["special_tokens"][part["id"].string()]["ids"];
      std::vector<TokenId>& list = texts == 0 ? pair.before : texts == 1 ? pair.between : pair.after;
      if (!ids.is_array() || list.size() + ids.array().size() > Surround::kMostIds) return std::nullopt;
      for (const Json& id : ids.array()) {
        if (!is_token(id)) return std::nullopt;
        list.push_back(static_cast<TokenId>(id.integer()));
      }
    }
    return texts == 2 ? std::optional(pair) : std::nullopt;
  }

  [[nodiscard]] bool is_token(const Json& id) const {
    return id.is_integer() && static_cast<uint64_t>(id.integer()) < id_limit_;
  }

  void add_id(const Settings& step, const Json& id, bool is_after) {
    if (!is_token(id)) {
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

#include "api/pooling/side_models.h"

#include "graph/pooling.h"

namespace snug {

std::shared_ptr<SideModels> SideModels::open(const ModelOptions& main, Reporter& reporter) {
  if (!main.embedder && !main.reranker) return nullptr;
  auto sides = std::make_shared<SideModels>();
  for (const bool reranks : {false, true}) {
    const std::optional<std::string>& name = reranks ? main.reranker : main.embedder;
    if (!name) continue;
    check_side_model(sides->models_.emplace_back(side_model_options(main, *name), reporter).description(),
                     *name, reranks);
  }
  return sides;
}

uint64_t SideModels::load_beside(Model& main, const MainRequest& request_for) {
  std::vector<Sizing> sizings;
  sizings.reserve(models_.size());
  for (Model& side : models_) {
    // A first request would otherwise read it, when the budget is full.
    if (side.description().pooling->text.use_of_template != TextRules::Template::never)
      side.encoder().chat_template();
    sizings.push_back(side.sizing_with_tokenizer({}));
  }
  const std::vector<SideShare> shares =
      share_budget(request_for, main.options().speculate, sizings, main.budget_bytes());
  const uint64_t bytes = total_bytes(shares);
  main.planner_.count_side_models(bytes);
  // Its plan has room for reading its tokenizer only while no model has been loaded.
  main.planner_.require_room(request_for(bytes, 0));
  main.encoder().tokenizer();
  for (size_t index = 0; index < shares.size(); ++index) {
    models_[index].planner_.take_share(shares[index].budget_bytes);
    models_[index].load(shares[index].request, {});
  }
  return bytes;
}

}  // namespace snug

// How a server comes by its vision tower.

#include <algorithm>

#include "api/model.h"
#include "api/planning/backend_choice.h"
#include "api/planning/tower_sizing.h"
#include "api/requests/adapter_encoders.h"
#include "base/error.h"

namespace snug {
namespace {

class HeldWarnings : public Reporter {
 public:
  void warn(std::string_view text) override { texts_.emplace_back(text); }
  void pass_on(Reporter& reporter) const {
    for (const std::string& text : texts_) reporter.warn(text);
  }

 private:
  std::vector<std::string> texts_;
};

}  // namespace

PlanRequest Model::with_tower(PlanRequest text_request) {
  std::string& why_no_images = opened_.description.why_no_images;
  if (!why_no_images.empty() || description().pooling) return text_request;
  if (options_.images == ImageUse::none) {
    why_no_images = "--max-image-tokens 0 has turned them off. Start the server without it";
    return text_request;
  }
  why_no_images = kNoRoomForTower;
  try {
    ModelOptions options = options_;
    options.images = ImageUse::required;
    options.draft.reset();
    // Just those that were opened, and from where they now are.
    options.adapters.clear();
    for (AdapterId id = 0; id < opened_.adapter_folders.size(); ++id) {
      const std::string& folder = opened_.adapter_folders[id];
      if (folder.empty()) continue;
      const std::string& name = description().adapters[id].name;
      const auto given = std::ranges::find(options_.adapters, name, &AdapterOption::name);
      options.adapters.push_back({name, folder, given != options_.adapters.end() && given->is_optional});
    }
    HeldWarnings warnings;
    OpenedModel opened(opened_.location, options, warnings);
    const TowerDemand tower(opened.description, &encoder_.image_processor());
    // A batch with images has insisted on its tower, and to any other it could only cost context.
    if (options_.backlog) {
      why_no_images = "no line of the batch has one as a data URL";
      return text_request;
    }
    if (const std::string lack = why_no_tower_on(text_request.gpus, opened.description); !lack.empty())
      refuse("{}.", lack);
    if (std::optional<PlanRequest> request =
            with_tower_if_room(text_request, tower, options_, budget_bytes())) {
      // An optional adapter that does not fit the tower is gone, and those after it have moved up.
      if (opened.adapter_folders != opened_.adapter_folders) {
        warnings.pass_on(reporter_);
        opened_.adapter_folders = std::move(opened.adapter_folders);
        opened_.files = std::move(opened.files);
        adapter_encoders_ = make_adapter_encoders(folder(), opened_.adapter_folders, options_);
      }
      opened_.description = std::move(opened.description);
      request->models[0].model = &description();
      return *std::move(request);
    }
  } catch (const Error& error) {
    why_no_images = error.what();
    if (why_no_images.ends_with('.')) why_no_images.pop_back();
  }
  reporter_.note(fmt::format("images are off: {}.", why_no_images));
  return text_request;
}

}  // namespace snug

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/protocols/work.h"

namespace snug::server {

// What a request's `model` may name.
struct ServedModel {
  enum class Kind { generator, adapter, embedder, reranker };

  std::string name;
  Kind kind = Kind::generator;
  uint32_t index = 0;  // Among those of its kind.
  uint32_t context_tokens = 0;
  std::string parent;  // An adapter's base.
};

std::vector<ServedModel> served_models(const Context& context);
Rejection no_such_model(const Context& context, std::string_view name);

// The one that the body names, or else the first that is of the `wanted` kind. An adapter counts as a
// generator. Clients send any name to a server with one model, so an unknown one is an error only where there
// is a choice. Throws Rejection or BadField.
ServedModel resolve_model(const Context& context, const Fields& body,
                          ServedModel::Kind wanted = ServedModel::Kind::generator,
                          std::string_view field = "model");

}  // namespace snug::server

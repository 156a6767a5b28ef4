#pragma once

#include "server/protocols/work.h"

// Images in requests, which come only as data URLs. Each is checked and measured here, and decoded once its
// request has room in the ledger. These throw Error or BadField.
namespace snug::server {

// Whether it is a list of parts with an image among them.
bool has_image_part(const Json& content);
// The content as one string, with the marks that message_adapter.h describes. Its images are appended.
std::string read_marked_content(const Context& context, const Json& content, InputImages& images);
// Turns the marks into the parts that templates know, and puts the images in the messages' order.
InputImages settle_images(Json::Array& messages, const InputImages& images);

// TGI's inputs, where an image is written ![](URL).
RawText read_markdown_images(const Context& context, const std::string& text, bool adds_special_tokens);
// A list of URLs, or null.
InputImages read_image_list(const Context& context, const Json& urls);

}  // namespace snug::server

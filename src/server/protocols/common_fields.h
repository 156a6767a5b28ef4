#pragma once

#include "server/protocols/work.h"

// The fields that every protocol takes. These throw BadField.
namespace snug::server {

// Those that read_salt() and read_common() read, apart by spaces.
inline constexpr std::string_view kSaltNames = "cache_salt extra_key cache_prompt";
const std::string& common_names();

// transformers' settings, laid over the checkpoint's, and the cache's salt.
void read_common(const Context& context, const Fields& fields, Request& request);

// For the protocols whose originals have no beams by default, once the rest of the request has been read. The
// checkpoint's beams are only for a greedy request that asks for nothing that they cannot give.
void settle_beams(const Fields& fields, uint32_t answers, Request& request);

// Adds the salt in these fields, if any, to the request's.
void read_salt(const Fields& fields, Request& request);

}  // namespace snug::server

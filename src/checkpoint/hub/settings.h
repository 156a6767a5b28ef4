#pragma once

#include <string>

namespace snug::hub {

// What the environment says, read as huggingface_hub reads it.
struct Settings {
  std::string cache_folder;
  std::string offline_variable;  // The one that forbids the network; empty when none does.
  std::string endpoint;          // Without a final slash.
  std::string token;             // Never print it.
  std::string profile;           // Whose token that is, if one was chosen.
  std::string ca_file;           // Empty: the system's.
  std::string ca_folder;
  double answer_timeout_seconds = 0;  // For a whole listing or HEAD request.
  double stall_timeout_seconds = 0;   // For silence during a download.
};

Settings read_settings();

}  // namespace snug::hub

#pragma once

namespace snug::hub {

// A shared library that is loaded on first need. Linking libcurl and its thirty dependencies would charge
// their memory and start-up time to every local model too.
class LateLibrary {
 public:
  // `package` is what the user is told to install if it is missing, and `users` are what need it.
  LateLibrary(const char* file_name, const char* package, const char* users = "Downloads");

  template <typename Function>
  [[nodiscard]] Function* find(const char* name) const {
    return reinterpret_cast<Function*>(find_address(name));
  }

 private:
  [[nodiscard]] void* find_address(const char* name) const;

  void* handle_;
};

// Gives back the code pages of all late libraries, and the heap that they freed. They stay usable.
void shrink_late_libraries();

}  // namespace snug::hub

// Declares a member that points to the function `name` of `library`, under its own name and type.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SNUG_LATE_FUNCTION(library, name) decltype(&::name) name = (library).find<decltype(::name)>(#name)

// Colour, for terminals alone.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace tutti::launcher {

// The codes of ECMA-48.
enum class Colour { bold = 1, red = 31, green = 32, yellow = 33, cyan = 36 };

inline bool wants_colour(std::FILE* file) {
  const char* refusal = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(fileno(file)) != 0 && (refusal == nullptr || *refusal == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

// Pad the text first, since the codes take no room on the screen.
inline std::string paint(bool is_wanted, Colour colour, std::string_view text) {
  if (!is_wanted) return std::string(text);
  return "\033[" + std::to_string(static_cast<int>(colour)) + "m" + std::string(text) + "\033[0m";
}

}  // namespace tutti::launcher

// Single words of a command line or of a message. A bad word throws a UsageError that says what would do.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "support/text.h"

namespace tutti::launcher {

// Names the nearest of `known`, or lists them all where none is near. `kind` is a noun such as "option".
[[noreturn]] void refuse_unknown(std::string_view kind, std::string_view word, const std::vector<std::string>& known);

// The index of `word` in `known`.
size_t choose(std::string_view kind, std::string_view word, const std::vector<std::string>& known);

template <typename Number>
Number parse_in_range(std::string_view option, std::string_view word, Number least, Number most) {
  const std::optional<Number> number = parse_number<Number>(word);
  if (number && *number >= least && *number <= most) return *number;
  throw UsageError(fmt::format("--{} has '{}', but takes a {}number from {} to {}.", option, word,
                               std::is_integral_v<Number> ? "whole " : "", least, most));
}

// A number of bytes such as 8, 4K, 64MiB or 1g. Units are powers of 1024.
size_t parse_bytes(std::string_view option, std::string_view word);

// "1 rank" or "3 ranks".
inline std::string counted(size_t count, const std::string& noun) {
  return std::to_string(count) + ' ' + noun + (count == 1 ? "" : "s");
}

}  // namespace tutti::launcher

// Small helpers for reading settings and writing messages.
#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);
// The trimmed parts that are not empty.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

// Nothing unless all of the text is a number that fits. An integer may be given a base.
template <typename Number, typename... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number number{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return problem == std::errc{} && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// Other people's text as one line of UTF-8 that cannot drive a terminal. Control characters, line separators, controls
// of direction and invalid bytes become \n, \x1b, \u202e and so on. Past `limit_bytes` it is cut, and ends in "...".
// A second pass changes nothing.
inline constexpr size_t max_printable_bytes = 1024;
std::string printable(std::string_view text, size_t limit_bytes = max_printable_bytes);

// "0-4,6-7", in the order given.
std::string format_ranges(std::span<const int> numbers);
// "rank 3" or "ranks 0-4,6-7".
std::string format_ranks(std::span<const int> ranks);

size_t edit_distance(std::string_view first, std::string_view second);

// Printable.
std::string host_name();

// Replaces %h with the host, %p with the pid, %r with the rank and %% with %.
std::string expand_file_pattern(std::string_view pattern, int world_rank);

}  // namespace tutti

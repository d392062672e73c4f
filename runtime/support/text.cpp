#include "support/text.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

namespace tutti {
namespace {

struct CodePoint {
  char32_t value = 0;
  size_t bytes = 0;  // 0 where the text does not start with valid UTF-8.
};

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {};
  char32_t value = lead & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return {};
    value = value << 6 | (next & 0x3f);
  }
  constexpr std::array<char32_t, 5> least{0, 0, 0x80, 0x800, 0x10000};
  if (value < least[bytes] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff)) return {};
  return {value, bytes};
}

bool is_control(char32_t value) {
  const auto within = [&](char32_t first, char32_t last) { return value >= first && value <= last; };
  return value < 0x20 || within(0x7f, 0x9f) || value == 0x61c || within(0x200e, 0x200f) || within(0x2028, 0x202e) ||
         within(0x2066, 0x2069);
}

// Moves one character, or one invalid byte, from `text` to `shown`.
void show_first(std::string_view& text, std::string& shown) {
  const auto [value, bytes] = first_code_point(text);
  if (bytes > 0 && !is_control(value)) {
    shown += text.substr(0, bytes);
  } else if (value == '\n' || value == '\r' || value == '\t') {
    shown += value == '\n' ? "\\n" : value == '\r' ? "\\r" : "\\t";
  } else if (bytes > 1) {
    shown += fmt::format("\\u{:04x}", static_cast<unsigned>(value));
  } else {
    shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
  }
  text.remove_prefix(std::max(bytes, size_t{1}));
}

}  // namespace

std::string printable(std::string_view text, size_t limit_bytes) {
  constexpr std::string_view mark = "...";
  std::string shown;
  size_t cut = 0;
  while (!text.empty() && shown.size() <= limit_bytes) {
    if (shown.size() + mark.size() <= limit_bytes) cut = shown.size();
    show_first(text, shown);
  }
  return shown.size() <= limit_bytes ? shown : shown.substr(0, cut).append(mark);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string to_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (const std::string_view part = trim(text.substr(0, end)); !part.empty()) parts.emplace_back(part);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string format_ranges(std::span<const int> numbers) {
  std::vector<std::string> ranges;
  for (size_t first = 0; first < numbers.size();) {
    size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : fmt::format("{}-{}", numbers[first], numbers[last]));
    first = last + 1;
  }
  return join(ranges, ",");
}

std::string format_ranks(std::span<const int> ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + format_ranges(ranks);
}

size_t edit_distance(std::string_view first, std::string_view second) {
  std::vector<size_t> row(second.size() + 1), above(row), two_above(row);
  std::iota(row.begin(), row.end(), size_t{0});
  for (size_t i = 1; i <= first.size(); ++i) {
    two_above = std::exchange(above, row);
    row[0] = i;
    for (size_t j = 1; j < row.size(); ++j) {
      row[j] = std::min({above[j - 1] + (first[i - 1] == second[j - 1] ? 0 : 1), above[j] + 1, row[j - 1] + 1});
      // Two letters that have swapped places are one slip.
      if (i > 1 && j > 1 && first[i - 1] == second[j - 2] && first[i - 2] == second[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::string expand_file_pattern(std::string_view pattern, int world_rank) {
  std::string path;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char next = pattern[i] == '%' && i + 1 < pattern.size() ? pattern[i + 1] : '\0';
    const bool is_field = next == 'h' || next == 'p' || next == 'r' || next == '%';
    if (next == 'h') path += host_name();
    if (next == 'p') path += std::to_string(getpid());
    if (next == 'r') path += std::to_string(world_rank);
    if (next == '%' || !is_field) path += pattern[i];
    if (is_field) ++i;
  }
  return path;
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? printable(name.data()) : "unknown";
}

}  // namespace tutti

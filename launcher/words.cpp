#include "words.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>

namespace tutti::launcher {

void refuse_unknown(std::string_view kind, std::string_view word, const std::vector<std::string>& known) {
  const std::string lower = to_lower(word);
  const std::string* nearest = nullptr;
  size_t least = std::min<size_t>(word.size() / 2, 3) + 1;
  for (const std::string& candidate : known) {
    if (const size_t distance = edit_distance(lower, candidate); distance < least) {
      least = distance;
      nearest = &candidate;
    }
  }
  if (nearest) throw UsageError(fmt::format("unknown {} '{}'. Did you mean '{}'?", kind, word, *nearest));
  throw UsageError(fmt::format("unknown {} '{}'. Choose from: {}.", kind, word, fmt::join(known, ", ")));
}

size_t choose(std::string_view kind, std::string_view word, const std::vector<std::string>& known) {
  const auto found = std::find(known.begin(), known.end(), word);
  if (found == known.end()) refuse_unknown(kind, word, known);
  return static_cast<size_t>(found - known.begin());
}

size_t parse_bytes(std::string_view option, std::string_view word) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  std::string unit = to_lower(word.substr(static_cast<size_t>(end - word.data())));
  size_t shift = 0;
  if (const size_t power = unit.empty() ? std::string::npos : std::string_view("kmg").find(unit[0]);
      power != std::string::npos) {
    shift = 10 * (power + 1);
    unit.erase(0, unit.ends_with("ib") ? 2 : 1);
  }
  if (error == std::errc::invalid_argument || !(unit.empty() || unit == "b")) {
    throw UsageError(fmt::format("{} is '{}', which is no size. Give bytes, such as 8, 4K, 64M or 1G.", option, word));
  }
  if (error != std::errc() || number > std::numeric_limits<size_t>::max() >> shift) {
    throw UsageError(fmt::format("{} is '{}', which is more than a process can address.", option, word));
  }
  return number << shift;
}

}  // namespace tutti::launcher

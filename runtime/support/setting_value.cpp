#include "support/setting_value.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

using Parsed = std::optional<std::string>;

constexpr size_t most_value_bytes = 64 << 10;

struct Unit {
  std::string_view spellings;
  double factor;
};

constexpr Unit size_units[] = {{"b", 1}, {"k,kb,kib", 0x1p10}, {"m,mb,mib", 0x1p20}, {"g,gb,gib", 0x1p30}};
constexpr Unit time_units[] = {{"ms", 1e-3}, {"s,sec", 1}, {"m,min", 60}, {"h", 3600}};

bool is_among(std::string_view word, std::string_view list) {
  const std::vector<std::string> words = split(list, ',');
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::optional<double> parse_quantity(std::string_view text, std::span<const Unit> units) {
  double value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc{} || !std::isfinite(value)) return {};
  const std::string_view suffix = trim(text.substr(static_cast<size_t>(end - text.data())));
  if (suffix.empty()) return value;
  for (const Unit& unit : units) {
    if (is_among(suffix, unit.spellings)) return value * unit.factor;
  }
  return {};
}

Parsed parse_bounded(const SettingRow& row, std::string_view text, std::span<const Unit> units, bool whole) {
  const std::optional<double> value = parse_quantity(text, units);
  if (!value || *value < row.minimum || *value > row.maximum || (whole && *value != std::floor(*value))) return {};
  return fmt::format("{}", std::fabs(*value));
}

Parsed parse_port_range(std::string_view text) {
  const size_t dash = text.find_first_of("-:");
  const auto first = parse_quantity(trim(text.substr(0, dash)), {});
  const auto last = dash == std::string_view::npos ? first : parse_quantity(trim(text.substr(dash + 1)), {});
  if (!first || !last || *first < 1 || *first > *last || *last > 65535) return {};
  if (*first != std::floor(*first) || *last != std::floor(*last)) return {};
  return fmt::format("{}-{}", *first, *last);
}

Parsed parse_choice_list(const SettingRow& row, std::string_view text) {
  const bool negated = text.starts_with('^');
  const std::vector<std::string> words = split(text.substr(negated ? 1 : 0), ',');
  const auto known = [&](const std::string& word) { return is_among(word, row.choices); };
  if (words.empty() || !std::all_of(words.begin(), words.end(), known)) return {};
  return fmt::format("{}{}", negated ? "^" : "", join(words, ","));
}

Parsed parse(const SettingRow& row, std::string_view text) {
  std::string lower = to_lower(text);
  switch (row.kind) {
    case SettingKind::text:
      return std::string(text);
    case SettingKind::word:
      return text.find('/') != std::string_view::npos || text.ends_with(".so") ? std::string(text) : lower;
    case SettingKind::choice:
      std::replace(lower.begin(), lower.end(), '-', '_');
      return is_among(lower, row.choices) ? Parsed(lower) : std::nullopt;
    case SettingKind::choice_list:
      return parse_choice_list(row, lower);
    case SettingKind::flag:
      if (is_among(lower, "1,true,yes,on")) return std::string("1");
      if (is_among(lower, row.choices)) return lower;
      return is_among(lower, "0,false,no,off") ? Parsed("0") : std::nullopt;
    case SettingKind::number:
      return parse_bounded(row, lower, {}, true);
    case SettingKind::size:
      return parse_bounded(row, lower, size_units, true);
    case SettingKind::duration:
      return parse_bounded(row, lower, time_units, false);
    case SettingKind::port_range:
      return parse_port_range(lower);
  }
  return {};
}

std::string describe_valid(const SettingRow& row) {
  switch (row.kind) {
    case SettingKind::choice:
      return "one of " + join(split(row.choices, ','));
    case SettingKind::choice_list:
      return "a comma-separated list of " + join(split(row.choices, ','));
    case SettingKind::flag:
      return fmt::format("1, true, yes or on, or 0, false, no or off{}{}", row.choices.empty() ? "" : ", or ",
                         row.choices);
    case SettingKind::size:
      return fmt::format("a size such as 4MiB, from {} to {} bytes", row.minimum, row.maximum);
    case SettingKind::duration:
      return fmt::format("a time such as 30, 500ms or 10min, from {} to {} seconds", row.minimum, row.maximum);
    case SettingKind::port_range:
      return "two ports from 1 to 65535, such as 20000-20100";
    default:
      return fmt::format("a whole number from {} to {}", row.minimum, row.maximum);
  }
}

}  // namespace

std::string canonical_value(const SettingRow& row, std::string_view variable, std::string_view value) {
  if (value.size() > most_value_bytes) {
    fail(TUTTI_ERROR_SETTING, "{} has {} bytes. Use at most {}.", variable, value.size(), most_value_bytes);
  }
  if (Parsed parsed = parse(row, trim(value))) return *parsed;
  fail(TUTTI_ERROR_SETTING, "{}=\"{}\" is not valid. Use {}.", variable, printable(value, 200), describe_valid(row));
}

std::optional<std::string> converted_value(const SettingRow& row, const FallbackRow& fallback, std::string_view value) {
  if (fallback.conversion == Conversion::none) return canonical_value(row, fallback.variable, value);
  const std::string text(value);
  char* end = nullptr;
  const auto number = static_cast<double>(std::strtoll(text.c_str(), &end, 0));
  // NCCL ignores what is no number, so a site's variables may hold such a value without anyone knowing.
  if (end == text.c_str() || number < 0) return {};
  if (fallback.conversion == Conversion::disables) return number == 0 ? std::nullopt : Parsed(fallback.off);
  const bool is_capped = fallback.conversion == Conversion::limit && (number < row.minimum || number > row.maximum);
  return canonical_value(row, fallback.variable, fmt::format("{}", is_capped ? row.maximum : number));
}

}  // namespace tutti

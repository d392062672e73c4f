#include "context/tuning_file.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "support/error.h"
#include "support/input_file.h"
#include "support/json.h"
#include "support/setting_value.h"
#include "support/text.h"

namespace tutti {
namespace {

using TableJson = nlohmann::json;

constexpr size_t most_table_bytes = 64 << 20;

// As in settings: any letter case, spaces around it, and dashes for underscores.
bool spells(std::string_view text, std::string_view word) {
  text = trim(text);
  return std::equal(text.begin(), text.end(), word.begin(), word.end(), [](char given, char wanted) {
    return wanted == (given == '-' ? '_' : given >= 'A' && given <= 'Z' ? given - 'A' + 'a' : given);
  });
}

std::optional<uint64_t> whole_number_in(const TableJson& value, SettingKind kind) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  std::optional<double> number;
  if (value.is_number()) number = value.get<double>();
  if (value.is_string()) {
    const std::string_view text = trim(value.get_ref<const std::string&>());
    if (const auto exact = parse_number<uint64_t>(text)) return exact;
    try {
      number = parse_number<double>(canonical_value({.kind = kind, .minimum = 0, .maximum = 0x1p64}, "", text));
    } catch (const Error&) {
      return {};
    }
  }
  if (!number || *number < 0 || *number > 0x1p64 || *number != std::floor(*number)) return {};
  // Tools that keep numbers as doubles round the largest size up.
  return *number == 0x1p64 ? UINT64_MAX : static_cast<uint64_t>(*number);
}

// A value of the file, with the way to it.
class Place {
 public:
  Place(const TableJson& value, std::string path) : value_(value), path_(std::move(path)) {}

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::invalid_argument(fmt::format("{} {}", path_.empty() ? "the document" : path_, why));
  }

  Place field(const char* name) const {
    if (!value_.is_object()) refuse("is not an object");
    const TableJson* found = nullptr;
    for (const auto& [key, member] : value_.get_ref<const TableJson::object_t&>()) {
      if (!spells(key, name)) continue;
      if (found != nullptr) refuse(fmt::format("has \"{}\" twice, spelled in two ways", name));
      found = &member;
    }
    if (found == nullptr) refuse(fmt::format("has no \"{}\"", name));
    return {*found, path_.empty() ? name : path_ + "." + name};
  }

  std::vector<Place> items() const {
    if (!value_.is_array()) refuse("is not a list");
    std::vector<Place> places;
    for (const TableJson& item : value_) places.emplace_back(item, fmt::format("{}[{}]", path_, places.size()));
    return places;
  }

  uint64_t number(uint64_t least, uint64_t most, SettingKind kind = SettingKind::size) const {
    if (const auto whole = whole_number_in(value_, kind); whole && *whole >= least && *whole <= most) return *whole;
    refuse(fmt::format("is {}, but must be a whole number from {}{}", shown(), least,
                       most == SIZE_MAX ? " up" : fmt::format(" to {}", most)));
  }
  int count() const { return static_cast<int>(number(1, INT_MAX, SettingKind::number)); }

  // One of the first `count` values of an enum.
  template <typename Named>
  Named named(size_t count) const {
    for (size_t index = 0; index < count && value_.is_string(); ++index) {
      if (spells(value_.get_ref<const std::string&>(), plan::name(static_cast<Named>(index))))
        return static_cast<Named>(index);
    }
    std::vector<std::string> names;
    for (size_t index = 0; index < count; ++index) names.emplace_back(plan::name(static_cast<Named>(index)));
    refuse(fmt::format("is {}, but must be one of {}", shown(), join(names)));
  }

 private:
  std::string shown() const { return value_.is_structured() ? value_.type_name() : printable(value_.dump(), 40); }

  const TableJson& value_;
  std::string path_;
};

plan::TuningRule rule_at(const Place& place) {
  const size_t min_bytes = place.field("min_bytes").number(0, SIZE_MAX);
  const plan::TuningRule rule{
      place.field("collective").named<plan::Collective>(static_cast<size_t>(plan::Collective::barrier) + 1), min_bytes,
      place.field("max_bytes").number(min_bytes, SIZE_MAX),
      place.field("algorithm").named<plan::Algorithm>(plan::all_algorithms().size())};
  if (!plan::serves(rule.algorithm, rule.collective))
    place.refuse(fmt::format("names {}, which has no form for {}", name(rule.algorithm), name(rule.collective)));
  return rule;
}

plan::TuningTable table_at(const Place& document) {
  if (const int version = document.field("format_version").count(); version > tuning_format_version) {
    throw std::invalid_argument(
        fmt::format("its format_version is {}, and this Tutti reads up to {}", version, tuning_format_version));
  }
  const Place job = document.field("job");
  plan::TuningTable table{{job.field("ranks").count(), job.field("hosts").count(),
                           job.field("fewest_on_a_host").count(), job.field("most_on_a_host").count()}};
  const std::vector<Place> places = document.field("rules").items();
  std::vector<std::pair<plan::TuningRule, size_t>> numbered;
  for (const Place& place : places) numbered.emplace_back(rule_at(place), numbered.size());
  std::sort(numbered.begin(), numbered.end(), [](const auto& a, const auto& b) {
    return std::pair(a.first.start(), a.second) < std::pair(b.first.start(), b.second);
  });
  for (size_t i = 0; i < numbered.size(); ++i) {
    const auto& [rule, number] = numbered[i];
    if (i > 0 && table.rules.back().covers(rule.collective, rule.min_bytes)) {
      const size_t other = numbered[i - 1].second;
      places[std::max(number, other)].refuse(fmt::format("overlaps rules[{}]", std::min(number, other)));
    }
    table.rules.push_back(rule);
  }
  return table;
}

}  // namespace

// One rule to a line, so that people can read and edit it.
std::string to_json_text(const plan::TuningTable& table) {
  using Line = nlohmann::ordered_json;
  const plan::JobShape& job = table.job;
  const Line shape{{"ranks", job.ranks},
                   {"hosts", job.hosts},
                   {"fewest_on_a_host", job.fewest_on_a_host},
                   {"most_on_a_host", job.most_on_a_host}};
  std::vector<std::string> lines;
  for (const plan::TuningRule& rule : table.rules) {
    const Line line{{"collective", name(rule.collective)},
                    {"min_bytes", rule.min_bytes},
                    {"max_bytes", rule.max_bytes},
                    {"algorithm", name(rule.algorithm)}};
    lines.push_back("\n    " + line.dump());
  }
  return fmt::format("{{\n  \"format_version\": {},\n  \"job\": {},\n  \"rules\": [{}\n  ]\n}}\n",
                     tuning_format_version, shape.dump(), join(lines, ","));
}

plan::TuningTable read_tuning_file(const std::string& path, const char* source) {
  constexpr const char* remedy = "Mend it, or write it again with `tutti tune`.";
  std::string text;
  try {
    text = read_input_file(path, "the tuning table", most_table_bytes);
  } catch (const Error& error) {
    fail(error.code(), "{} Check {}.", error.what(), source);
  }
  try {
    const JsonDocument document(parse_json(text, ""));
    return table_at({document.root, ""});
  } catch (const Error& error) {
    fail(error.code(), "Cannot use the tuning table {}: {} {}", path, error.what(), remedy);
  } catch (const std::invalid_argument& error) {
    fail(TUTTI_ERROR_SETTING, "Cannot use the tuning table {}: {}. {}", path, error.what(), remedy);
  }
}

std::string describe(const plan::JobShape& job) {
  const std::string spread = job.fewest_on_a_host == job.most_on_a_host
                                 ? ""
                                 : fmt::format(" ({} to {} on each)", job.fewest_on_a_host, job.most_on_a_host);
  return fmt::format("{} rank{} on {} host{}{}", job.ranks, job.ranks == 1 ? "" : "s", job.hosts,
                     job.hosts == 1 ? "" : "s", spread);
}

}  // namespace tutti

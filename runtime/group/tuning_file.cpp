#include "group/tuning_file.h"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

using TableJson = nlohmann::ordered_json;

// A value of the file, with the way to it.
class Place {
 public:
  Place(const TableJson& value, std::string path) : value_(value), path_(std::move(path)) {}

  [[noreturn]] void refuse(const std::string& why) const {
    throw std::invalid_argument(fmt::format("{} {}", path_.empty() ? "the document" : path_, why));
  }

  Place field(const char* name) const {
    if (!value_.is_object()) refuse("is not an object");
    if (!value_.contains(name)) refuse(fmt::format("has no \"{}\"", name));
    return {value_[name], path_.empty() ? name : path_ + "." + name};
  }

  std::vector<Place> items() const {
    if (!value_.is_array()) refuse("is not a list");
    std::vector<Place> places;
    for (const TableJson& item : value_) places.emplace_back(item, fmt::format("{}[{}]", path_, places.size()));
    return places;
  }

  uint64_t number(uint64_t least, uint64_t most) const {
    if (value_.is_number_unsigned() && value_.get<uint64_t>() >= least && value_.get<uint64_t>() <= most) return value_;
    refuse(fmt::format("is {}, but must be a whole number from {}{}", shown(), least,
                       most == SIZE_MAX ? " up" : fmt::format(" to {}", most)));
  }
  int count() const { return static_cast<int>(number(1, INT_MAX)); }

  // One of the first `count` values of an enum.
  template <typename Named>
  Named named(size_t count) const {
    std::vector<std::string> names;
    for (size_t index = 0; index < count; ++index) {
      names.emplace_back(plan::name(static_cast<Named>(index)));
      if (value_ == names.back()) return static_cast<Named>(index);
    }
    refuse(fmt::format("is {}, but must be one of {}", shown(), join(names)));
  }

 private:
  std::string shown() const { return value_.is_structured() ? value_.type_name() : value_.dump().substr(0, 40); }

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
  for (const Place& place : document.field("rules").items()) {
    const plan::TuningRule rule = rule_at(place);
    const auto overlapping = std::find_if(table.rules.begin(), table.rules.end(), [&](const plan::TuningRule& other) {
      return other.collective == rule.collective && other.min_bytes <= rule.max_bytes &&
             rule.min_bytes <= other.max_bytes;
    });
    if (overlapping != table.rules.end())
      place.refuse(fmt::format("overlaps rules[{}]", overlapping - table.rules.begin()));
    table.rules.push_back(rule);
  }
  return table;
}

}  // namespace

// One rule to a line, so that people can read and edit it.
std::string to_json_text(const plan::TuningTable& table) {
  const plan::JobShape& job = table.job;
  const TableJson shape{{"ranks", job.ranks},
                        {"hosts", job.hosts},
                        {"fewest_on_a_host", job.fewest_on_a_host},
                        {"most_on_a_host", job.most_on_a_host}};
  std::vector<std::string> lines;
  lines.reserve(table.rules.size());
  for (const plan::TuningRule& rule : table.rules) {
    const TableJson entry{{"collective", name(rule.collective)},
                          {"min_bytes", rule.min_bytes},
                          {"max_bytes", rule.max_bytes},
                          {"algorithm", name(rule.algorithm)}};
    lines.push_back("\n    " + entry.dump());
  }
  return fmt::format("{{\n  \"format_version\": {},\n  \"job\": {},\n  \"rules\": [{}\n  ]\n}}\n",
                     tuning_format_version, shape.dump(), join(lines, ","));
}

plan::TuningTable read_tuning_file(const std::string& path, const char* source) {
  std::error_code ignored;
  const bool is_folder = std::filesystem::is_directory(path, ignored);
  std::ifstream file(path);
  if (!file || is_folder) {
    fail(TUTTI_ERROR_SETTING, "Cannot read the tuning table {}: {}. Check {}.", path,
         describe_errno(is_folder ? EISDIR : errno), source);
  }
  try {
    const TableJson document = TableJson::parse(file);
    return table_at({document, ""});
  } catch (const std::exception& error) {
    // The parser starts with the name of its exception, in brackets.
    std::string_view why = error.what();
    if (why.starts_with('[')) why.remove_prefix(why.find(']') + 2);
    fail(TUTTI_ERROR_SETTING, "Cannot use the tuning table {}: {}. Mend it, or write it again with `tutti tune`.", path,
         why);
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

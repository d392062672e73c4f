#include "support/settings.h"

#include <algorithm>

#include "support/setting_table.h"
#include "support/setting_value.h"
#include "support/text.h"

namespace tutti {
namespace {

const SettingRow* find_row(std::string_view name) {
  for (const SettingRow& row : setting_table()) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

std::string_view nearest_name(std::string_view name) {
  const auto distance = [&](const SettingRow& row) { return edit_distance(to_lower(name), to_lower(row.name)); };
  const auto closer = [&](const SettingRow& a, const SettingRow& b) { return distance(a) < distance(b); };
  return std::min_element(setting_table().begin(), setting_table().end(), closer)->name;
}

void read_assignments(const char* const* list, std::map<std::string_view, std::string_view>& values) {
  for (; list != nullptr && *list != nullptr; ++list) {
    const std::string_view entry = *list;
    const size_t equals = entry.find('=');
    values[trim(entry.substr(0, equals))] = equals == std::string_view::npos ? "" : trim(entry.substr(equals + 1));
  }
}

// The one value that ranks gave, if any.
std::optional<std::string> agreed_value(std::string_view name, std::span<const SettingValues> values_of_rank) {
  std::map<std::string, std::vector<int>> ranks_with;
  for (size_t rank = 0; rank < values_of_rank.size(); ++rank) {
    const auto found = values_of_rank[rank].find(name);
    if (found != values_of_rank[rank].end()) ranks_with[found->second].push_back(static_cast<int>(rank));
  }
  if (ranks_with.empty()) return {};
  if (ranks_with.size() == 1) return ranks_with.begin()->first;
  std::vector<std::string> camps;
  camps.reserve(ranks_with.size());
  for (const auto& [value, ranks] : ranks_with) camps.push_back(fmt::format("{} on {}", value, format_ranks(ranks)));
  fail(TUTTI_ERROR_SETTING, "{} is {}. Give all ranks the same value, or set it on rank 0 alone.", name,
       join(camps, ", but "));
}

}  // namespace

Settings::Settings(const char* const* environment, const char* const* overrides) {
  std::map<std::string_view, std::string_view> values;
  read_assignments(environment, values);
  read_assignments(overrides, values);
  std::erase_if(values, [](const auto& entry) { return entry.second.empty(); });

  for (const auto& [name, value] : values) {
    if (name.starts_with("TUTTI_") && find_row(name) == nullptr) {
      const std::string shown = printable(name, 100);
      warnings_.push_back(fmt::format("{} is not a setting. Did you mean {}?", shown, nearest_name(shown)));
    }
  }
  for (const SettingRow& row : setting_table()) {
    const FallbackRow* fallback = find_fallback(row.name);
    try {
      if (values.contains(row.name)) {
        given_.emplace(row.name, canonical_value(row, row.name, values.at(row.name)));
      } else if (fallback != nullptr && values.contains(fallback->variable)) {
        if (const auto value = converted_value(row, *fallback, values.at(fallback->variable)))
          given_.emplace(row.name, *value);
      }
    } catch (const Error& error) {
      if (!problem_) problem_ = error;
    }
  }
}

SettingValues Settings::shared_values() const {
  SettingValues values = given_;
  std::erase_if(values, [](const auto& entry) { return find_row(entry.first)->scope == SettingScope::rank; });
  return values;
}

void Settings::agree(std::span<const SettingValues> values_of_rank) {
  for (const SettingRow& row : setting_table()) {
    if (row.scope == SettingScope::job) {
      if (const auto value = agreed_value(row.name, values_of_rank)) given_.emplace(row.name, *value);
    } else if (const auto found = values_of_rank[0].find(row.name); found != values_of_rank[0].end()) {
      given_.insert(*found);
    }
  }
  if (const std::string wire = text("TUTTI_COMPRESS"); wire != "none" && flag("TUTTI_REPRODUCIBLE")) {
    fail(TUTTI_ERROR_SETTING,
         "TUTTI_COMPRESS={} rounds by the hosts that ranks are on, which TUTTI_REPRODUCIBLE=1 forbids. Unset one of "
         "them.",
         wire);
  }
}

const char* Settings::find(std::string_view name) const {
  if (const auto found = given_.find(name); found != given_.end()) return found->second.c_str();
  const SettingRow* row = find_row(name);
  // The table's defaults are string literals, so they end with a null.
  return row == nullptr || row->default_value.empty() ? nullptr : row->default_value.data();
}

std::string Settings::text(std::string_view name) const {
  if (find_row(name) == nullptr) fail(TUTTI_ERROR_INTERNAL, "{} is missing from the table of settings.", name);
  const char* value = find(name);
  return value == nullptr ? "" : value;
}

double Settings::number(std::string_view name) const { return parse_number<double>(text(name)).value_or(0); }

Duration Settings::duration(std::string_view name) const {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(number(name)));
}

}  // namespace tutti

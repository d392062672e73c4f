// One rank's settings. They are read and checked once, at init; nothing else calls getenv for them. Names are those
// of setting_table(). Lookups search by name, so the call path copies what it needs beforehand.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/clock.h"
#include "support/error.h"

namespace tutti {

// Canonical values, by name, of the settings that were given.
using SettingValues = std::map<std::string, std::string, std::less<>>;

class Settings {
 public:
  Settings() = default;
  // Both are "NAME=value" lists that end with a null, or are null. An empty value counts as unset.
  Settings(const char* const* environment, const char* const* overrides);

  // The first bad value. It is kept rather than thrown, so that init can tell it to the other ranks.
  const std::optional<Error>& problem() const { return problem_; }
  // One sentence for each unknown TUTTI_* name.
  const std::vector<std::string>& warnings() const { return warnings_; }

  // What the other ranks need to see.
  SettingValues shared_values() const;
  // Takes over what this rank lacks. Throws where ranks conflict.
  void agree(std::span<const SettingValues> values_of_rank);

  bool is_given(std::string_view name) const { return given_.contains(name); }
  // Null where the setting is unset and has no default, or is unknown.
  const char* find(std::string_view name) const;
  std::string text(std::string_view name) const;
  bool flag(std::string_view name) const { return text(name) == "1"; }
  double number(std::string_view name) const;
  Duration duration(std::string_view name) const;

 private:
  SettingValues given_;
  std::optional<Error> problem_;
  std::vector<std::string> warnings_;
};

}  // namespace tutti

// Every setting, as one row each. Parsing, agreement between ranks and docs/settings.md all follow this table.
#pragma once

#include <span>
#include <string_view>

namespace tutti {

enum class SettingKind {
  text,         // Kept as written.
  word,         // Lower-cased, unless it is a path.
  choice,       // One of `choices`.
  choice_list,  // Some of `choices`, with commas between them and an optional leading ^.
  flag,
  number,
  size,
  duration,
  port_range,
};

enum class SettingScope {
  rank,       // Each rank's own.
  inherited,  // A rank that lacks it takes rank 0's value.
  job,        // One value for all ranks: those that lack it take it from the others, and a conflict fails init.
};

struct SettingRow {
  std::string_view name;
  SettingKind kind;
  SettingScope scope;
  std::string_view default_value;  // Empty: none.
  std::string_view help;
  std::string_view choices = {};   // With commas between them.
  std::string_view fallback = {};  // Another library's variable, which counts where this one is unset.
  double minimum = 0;              // Of a number, size or duration.
  double maximum = 1e15;
};

std::span<const SettingRow> setting_table();

}  // namespace tutti

// Every setting, as one row each. Parsing, agreement between ranks and docs/reference/settings.md follow this table.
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
  std::string_view choices = {};  // With commas between them. Of a flag: its values beside on and off.
  double minimum = 0;             // Of a number, size or duration.
  double maximum = 1e15;
};

// How a value of NCCL's becomes one of Tutti's. Its numbers may be hexadecimal, and a negative one means unset.
enum class Conversion {
  none,
  number,
  limit,     // A number, of which those outside the setting's range mean its maximum.
  disables,  // A number. 0 means unset, and any other gives the row's `off`.
};

// A variable of NCCL's, which counts where the setting is unset.
struct FallbackRow {
  std::string_view setting;
  std::string_view variable;
  Conversion conversion;
  std::string_view off = "0";
};

std::span<const SettingRow> setting_table();
// Null where the setting has none.
const FallbackRow* find_fallback(std::string_view setting);

}  // namespace tutti

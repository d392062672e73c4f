// Checks a setting's value and gives it one spelling, so that ranks can compare values as text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "support/setting_table.h"

namespace tutti {

// Flags become 0 or 1, sizes bytes, and durations seconds. `variable` is the name to blame for a bad value.
std::string canonical_value(const SettingRow& row, std::string_view variable, std::string_view value);
// The same for the value of its fallback. Nothing where that stands for unset.
std::optional<std::string> converted_value(const SettingRow& row, const FallbackRow& fallback, std::string_view value);

}  // namespace tutti

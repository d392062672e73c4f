// Checks a setting's value and gives it one spelling, so that ranks can compare values as text.
//
// Case and surrounding spaces do not count, except in the names of files and interfaces. In a variable of NCCL's, a
// number may be hexadecimal. One that is negative or no number counts as unset, as does 0 in a _DISABLE. A timeout or
// retry count outside the setting's range counts as the maximum.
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

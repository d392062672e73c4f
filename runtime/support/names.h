// The limits on names that users give. A name may hold any bytes: errors, the log and JSON escape what is not text.
#pragma once

#include <string_view>

namespace tutti {

inline constexpr size_t max_group_name_bytes = 1024;

// Throws TUTTI_ERROR_ARGUMENT for a name that is too long.
void check_group_name(std::string_view name);

}  // namespace tutti

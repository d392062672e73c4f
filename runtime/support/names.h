// The limits on names and reasons that users give. Whoever shows one passes it through printable() in text.h.
#pragma once

#include <string_view>

namespace tutti {

inline constexpr size_t kMaxGroupNameBytes = 1024;

// Throws TUTTI_ERROR_ARGUMENT for a name that is too long, or that is not one line of UTF-8 text.
// A name that passes can be shown as it is.
void check_group_name(std::string_view name);

}  // namespace tutti

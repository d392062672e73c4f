// Reads a file that a user named, whatever stands behind the name: a folder, a pipe or an endless device.
// `what` names the file in errors, as in "the tuning table". All errors have the code TUTTI_ERROR_SETTING.
#pragma once

#include <string>
#include <string_view>

namespace tutti {

// Refuses a file of more than `limit_bytes`, and a pipe that has not ended after ten seconds.
std::string read_input_bytes(const std::string& path, std::string_view what, size_t limit_bytes);

// The same for text: it drops a byte order mark, and refuses UTF-16 and binary data.
std::string read_input_file(const std::string& path, std::string_view what, size_t limit_bytes);

}  // namespace tutti

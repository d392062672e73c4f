// Writes whole files in one step. Where that fails, as on a full disk, an earlier file stays as it was.
#pragma once

#include <string>
#include <string_view>
#include <system_error>

namespace tutti {

// For a path that the user chose. A link is followed, an earlier file's mode is kept, and a pipe or device is written
// to.
[[nodiscard]] std::error_code replace_file(const std::string& path, std::string_view text);
// Whether replace_file could begin. It leaves nothing behind.
[[nodiscard]] std::error_code try_replacing_file(const std::string& path);

// The file gets mode 0600, and takes the place of whatever has its name, links included.
[[nodiscard]] std::error_code replace_private_file(const std::string& path, std::string_view text);

// Like `mkdir -p`. Gives 0, or the errno value of the first that could not be made.
int make_folders(const std::string& path);

}  // namespace tutti

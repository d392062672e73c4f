#include "support/system_files.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "support/descriptor.h"
#include "support/text.h"

namespace tutti {

std::string read_file(const std::string& path) {
  // sysfs gives a whole attribute in one read, and none of those that matter is longer than this.
  std::string text(4096, '\0');
  const Descriptor file = open_descriptor([&] { return open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC); });
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  return text;
}

std::string read_first_line(const std::string& path) {
  const std::string text = read_file(path);
  return std::string(trim(std::string_view(text).substr(0, text.find('\n'))));
}

uint64_t read_number(const std::string& path) {
  return std::max(std::strtoll(read_file(path).c_str(), nullptr, 0), 0LL);
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  const auto close_folder = [](DIR* open_folder) { closedir(open_folder); };
  const std::unique_ptr<DIR, decltype(close_folder)> folder(opendir(path.c_str()), close_folder);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end(), [](const std::string& a, const std::string& b) {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
  });
  return names;
}

bool has_rdma_hardware() {
  std::error_code error;
  return !std::filesystem::is_empty(rdma_folder, error) && !error;
}

}  // namespace tutti

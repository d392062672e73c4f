#include "topology/probes.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace tutti::topology {

std::string read_file(const std::string& path) {
  // sysfs gives a whole attribute in one read, and none of those that matter is longer than this.
  std::string text(4096, '\0');
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return {};
  const ssize_t bytes = read(file, text.data(), text.size());
  close(file);
  text.resize(std::max<ssize_t>(bytes, 0));
  return text;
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

Library::Library(const std::string& folder, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    name_ = folder.empty() ? name : folder + "/" + name;
    handle_ = dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
  }
}

}  // namespace tutti::topology

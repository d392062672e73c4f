#include "support/module.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "support/standard_descriptors.h"
#include "support/text.h"

namespace tutti {
namespace {

std::string locate_module_folder() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&locate_module_folder), &info) == 0) return {};
  std::error_code ignored;
  return std::filesystem::weakly_canonical(info.dli_fname, ignored).parent_path() / "tutti";
}

// Found as the library loads: the loader's path may be relative, and the program may change its directory later.
const std::string own_folder = locate_module_folder();

std::vector<std::string> with_own_folder(std::span<const std::string> folders) {
  std::vector<std::string> all(folders.begin(), folders.end());
  all.push_back(own_folder);
  return all;
}

}  // namespace

void Module::open(const std::string& path) {
  reserve_standard_descriptors();
  handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle_ == nullptr) problem_ = dlerror();
  if (handle_ != nullptr || !problem_.starts_with(path + ": cannot open shared object file")) path_ = path;
}

Module Module::find(const std::string& file_name, std::span<const std::string> folders) {
  Module module;
  if (file_name.find('/') != std::string::npos) {
    module.open(file_name);
    return module;
  }
  const std::vector<std::string> searched = with_own_folder(folders);
  for (const std::string& folder : searched) {
    const std::string path = fmt::format("{}/{}", folder, file_name);
    if (access(path.c_str(), F_OK) != 0) continue;
    module.open(path);
    return module;
  }
  module.open(file_name);
  if (!module.exists()) {
    module.problem_ = fmt::format("there is no {} in {} or on the loader's path", file_name, join(searched));
  }
  return module;
}

const void* Module::symbol(const char* name) const { return handle_ == nullptr ? nullptr : dlsym(handle_, name); }

std::vector<std::string> list_modules(const std::string& prefix, std::span<const std::string> folders) {
  std::set<std::string> names;
  for (const std::string& folder : with_own_folder(folders)) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      const std::string stem = entry.path().stem();
      if (entry.path().extension() == ".so" && stem.starts_with(prefix)) names.insert(stem.substr(prefix.size()));
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace tutti

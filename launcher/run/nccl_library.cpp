#include "nccl_library.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "../report/places.h"

namespace tutti::launcher {
namespace {

bool names_nccl_library(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return name.starts_with("libnccl.so") || name.starts_with("librccl.so");
}

}  // namespace

std::string find_nccl_library() {
  // Both export the same functions, so only one can be preloaded.
  const bool is_for_amd = report::has_gpu_driver("hip") && !report::has_gpu_driver("cuda");
  std::string path = report::library_folder() + (is_for_amd ? "/tutti-nccl/librccl.so.1" : "/tutti-nccl/libnccl.so.2");
  if (!report::exists(path)) {
    throw std::runtime_error(
        fmt::format("--nccl needs {}, which is missing on {}. Build and install all of Tutti there.", printable(path),
                    host_name()));
  }
  if (path.find_first_of(":;$") != std::string::npos) {
    throw std::runtime_error(fmt::format(
        "--nccl cannot name {} to the loader, which gives :, ; and $ a meaning. Move Tutti to a folder without them.",
        printable(path)));
  }
  return path;
}

void put_nccl_library_first() {
  const std::filesystem::path library = find_nccl_library();
  std::string preloaded = variable("LD_PRELOAD");
  std::ranges::replace(preloaded, ' ', ':');
  std::vector<std::string> entries = split(preloaded, ':');
  // LD_PRELOAD cannot hold a space, but a bare name is looked for in LD_LIBRARY_PATH.
  const bool has_space = library.native().find(' ') != std::string::npos;
  // A sanitizer or a profiler of NCCL's calls must stay in front, and another NCCL must not.
  entries.insert(std::ranges::find_if(entries, names_nccl_library), has_space ? library.filename() : library);
  setenv("LD_PRELOAD", join(entries, ":").c_str(), 1);

  // For dlopen of libnccl.so, and of the other vendor's name. An empty entry would stand for the current folder.
  const std::string folders = variable("LD_LIBRARY_PATH");
  setenv("LD_LIBRARY_PATH", (library.parent_path().string() + (folders.empty() ? "" : ':' + folders)).c_str(), 1);
}

}  // namespace tutti::launcher

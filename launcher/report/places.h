// Where this installation and the host's hardware show in the file system.
#pragma once

#include <dlfcn.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "support/environment.h"
#include "support/system_files.h"
#include "support/text.h"

namespace tutti::report {

inline constexpr const char* rdma_folder = "/sys/class/infiniband";

inline bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// The library that holds a function, with links resolved.
inline std::filesystem::path file_of(const void* function) {
  Dl_info library{};
  std::error_code ignored;
  return dladdr(function, &library) == 0 ? "" : std::filesystem::weakly_canonical(library.dli_fname, ignored);
}

inline std::string library_folder() { return file_of(reinterpret_cast<void*>(&tutti_version)).parent_path(); }

// In the order of the library's own search.
inline std::vector<std::string> module_folders() {
  return split(variable("TUTTI_PLUGIN_PATH") + ':' + library_folder() + "/tutti", ':');
}

inline bool has_rdma_hardware() { return !list_folder(rdma_folder).empty(); }

// Of the vendor that a back end serves.
inline bool has_gpu_driver(const std::string& backend) {
  if (backend == "cuda") return exists("/dev/nvidiactl") || exists("/usr/lib/wsl/lib/libcuda.so.1");
  return backend == "hip" && exists("/dev/kfd");
}

}  // namespace tutti::report

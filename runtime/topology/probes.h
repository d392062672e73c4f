// The sources of facts that discover() combines, and their helpers. A probe whose source is absent finds nothing; one
// whose source fails throws std::runtime_error.
#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <stdexcept>

#include "support/system_files.h"
#include "topology/topology.h"

namespace tutti::topology {

struct GpuSurvey {
  std::string source;
  std::vector<Gpu> gpus;
  std::map<std::pair<int, int>, GpuLink> links;  // Pairs that are left out are joined by PCIe.
};

// Fills in the NUMA nodes and PCI places, and returns the GPUs on the PCI bus.
GpuSurvey read_hwloc(const std::string& xml_file, Topology& topology);
std::vector<Adapter> read_adapters(const std::string& root);
GpuSurvey read_nvml(const Sources& sources);
GpuSurvey read_kfd(const std::string& root);
// Keeps the GPUs of `kfd` where it has any, since HIP numbers them in that order.
GpuSurvey read_rocm_smi(const Sources& sources, GpuSurvey kfd);
// Lists only the visible GPUs.
GpuSurvey ask_gpu_runtime(const Sources& sources);

// The indices of the GPUs that the environment leaves to the vendor's runtime, in its order.
std::vector<int> select_visible(const std::vector<Gpu>& gpus);

// A vendor's library. It stays loaded, since these leave hooks behind that do not survive dlclose.
class Library {
 public:
  // Opens the first name that loads.
  Library(const std::string& folder, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      name_ = folder.empty() ? name : folder + "/" + name;
      handle_ = dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
    }
  }
  explicit operator bool() const { return handle_ != nullptr; }
  bool has(const char* function) const { return dlsym(handle_, function) != nullptr; }

  // Whether the function returned 0. The arguments must have exactly its parameters' types.
  template <typename... Args>
  bool try_call(const char* function, Args... args) const {
    return has(function) && status_of(function, args...) == 0;
  }

  template <typename... Args>
  void call(const char* function, Args... args) const {
    if (!has(function)) throw std::runtime_error(name_ + " lacks " + function);
    if (const int status = status_of(function, args...); status != 0)
      throw std::runtime_error(std::string(function) + " of " + name_ + " gave error " + std::to_string(status));
  }

 private:
  template <typename... Args>
  int status_of(const char* function, Args... args) const {
    return reinterpret_cast<int (*)(Args...)>(dlsym(handle_, function))(args...);
  }

  void* handle_ = nullptr;
  std::string name_;
};

// Calls a library's shutdown function at the end of a scope.
struct Shutdown {
  const Library& library;
  const char* function;
  ~Shutdown() { library.try_call(function); }
};

}  // namespace tutti::topology

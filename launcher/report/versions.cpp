// The versions of other people's software, from their libraries, programs and files.
#include <fmt/core.h>
#include <sys/utsname.h>

#include "../process.h"
#include "places.h"
#include "probes.h"
#include "support/environment.h"
#include "support/input_file.h"
#include "support/module.h"
#include "support/text.h"

namespace tutti::report {
namespace {

Module first_library(std::initializer_list<std::string> files) {
  for (const std::string& file : files) {
    if (Module library = Module::find(file, {})) return library;
  }
  return {};
}

// What follows ".so." in the name of the library's file.
std::string version_in_file_name(const Module& library, const char* function) {
  const std::string file = library ? file_of(library.symbol(function)).filename() : "";
  const size_t suffix = file.find(".so.");
  return suffix == std::string::npos ? "" : file.substr(suffix + 4);
}

int version_number(const Module& library, const char* function) {
  const auto get = library.function<int(int*)>(function);
  int number = 0;
  return get != nullptr && get(&number) == 0 ? number : 0;
}

std::string cuda_version(const Module& library, const char* function) {
  const int number = version_number(library, function);
  const std::string file = version_in_file_name(library, function);
  if (number == 0) return file.empty() ? "" : "library " + file;
  // The driver's file has its release, such as 580.65.06.
  const bool file_adds = file.find('.') != std::string::npos;
  return fmt::format("{}.{}{}", number / 1000, number % 1000 / 10, file_adds ? " (" + file + ")" : "");
}

// Empty where there is no such program.
std::string version_text_of(const std::string& program) {
  const std::string path = launcher::find_program(program);
  return path.empty() ? "" : launcher::output_of({path, "--version"}, false);
}

std::string rest_of_line(const std::string& text, std::string_view marker) {
  const size_t found = text.find(marker);
  if (found == std::string::npos) return {};
  const size_t start = found + marker.size();
  return std::string(trim(text.substr(start, text.find('\n', start) - start)));
}

std::string mpirun_version() {
  const std::string text = version_text_of("mpirun");
  if (const std::string open = rest_of_line(text, "(Open MPI)"); !open.empty()) return "Open MPI " + open;
  if (const std::string hydra = rest_of_line(text, "Version:"); !hydra.empty()) return "Hydra " + hydra;
  return text.substr(0, text.find('\n'));
}

std::string cuda_driver_version() { return cuda_version(first_library({"libcuda.so.1"}), "cuDriverGetVersion"); }

// The host's shared one. Tutti's module has its own linked in.
std::string cuda_runtime_version() {
  const Module library = first_library({"libcudart.so", "libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0",
                                        "/usr/local/cuda/lib64/libcudart.so"});
  return cuda_version(library, "cudaRuntimeGetVersion");
}

std::string nvcc_version() {
  const std::string home = variable("CUDA_HOME").empty() ? "/usr/local/cuda" : variable("CUDA_HOME");
  return rest_of_line(version_text_of(launcher::find_program("nvcc").empty() ? home + "/bin/nvcc" : "nvcc"), ", V");
}

// Without a GPU, hipRuntimeGetVersion fails.
std::string hip_version() {
  const Module library = first_library(
      {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"});
  return version_in_file_name(library, "hipRuntimeGetVersion");
}

std::string ucx_version() {
  const auto get = first_library({"libucp.so.0"}).function<const char*()>("ucp_get_version_string");
  return get == nullptr ? "" : get();
}

std::string verbs_version() { return version_in_file_name(first_library({"libibverbs.so.1"}), "ibv_get_device_list"); }

std::string cann_version() {
  utsname system{};
  uname(&system);
  for (const std::string& home : {variable("ASCEND_HOME_PATH"), variable("ASCEND_TOOLKIT_HOME"),
                                  std::string("/usr/local/Ascend/ascend-toolkit/latest")}) {
    if (home.empty()) continue;
    for (const std::string& folder : {home, fmt::format("{}/{}-linux", home, system.machine)}) {
      try {
        for (const std::string& line :
             split(read_input_file(folder + "/ascend_toolkit_install.info", "the file", 1 << 20), '\n')) {
          if (line.starts_with("version=")) return rest_of_line(line, "=");
        }
      } catch (const std::exception&) {
        // CANN is not installed there.
      }
    }
  }
  return {};
}

constexpr VersionFinder all_version_finders[] = {
    {"mpirun", mpirun_version},
    {"CUDA driver", cuda_driver_version},
    {"CUDA runtime", cuda_runtime_version},
    {"nvcc", nvcc_version},
    {"HIP", hip_version},
    {"UCX", ucx_version},
    {"verbs", verbs_version},
    {"Ascend CANN", cann_version},
};

}  // namespace

std::span<const VersionFinder> version_finders() { return all_version_finders; }

}  // namespace tutti::report

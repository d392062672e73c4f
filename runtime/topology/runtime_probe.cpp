// What the CUDA and HIP runtimes make of the GPUs: which they show, and under WSL2 which there are.
#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <numeric>

#include "topology/probes.h"

namespace tutti::topology {
namespace {

// The one of `offered` that the word names, by its number or by the start of its UUID.
std::optional<int> find_named(std::string_view word, const std::vector<int>& offered, const std::vector<Gpu>& gpus) {
  word.remove_prefix(std::min(word.find_first_not_of(' '), word.size()));
  if (word.starts_with("GPU-")) {
    const auto matches = [&](int gpu) { return gpus[gpu].uuid.starts_with(word); };
    if (std::count_if(offered.begin(), offered.end(), matches) != 1) return std::nullopt;
    return *std::find_if(offered.begin(), offered.end(), matches);
  }
  size_t number = 0;
  if (std::from_chars(word.data(), word.data() + word.size(), number).ec != std::errc() || number >= offered.size())
    return std::nullopt;
  return offered[number];
}

// The list ends at its first entry that names no further GPU.
std::vector<int> filter(const char* variable, const std::vector<int>& offered, const std::vector<Gpu>& gpus) {
  const char* value = std::getenv(variable);
  if (value == nullptr) return offered;
  std::vector<int> kept;
  for (std::string_view rest = value; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    const std::optional<int> gpu = find_named(word, offered, gpus);
    if (!gpu || std::count(kept.begin(), kept.end(), *gpu) > 0) break;
    kept.push_back(*gpu);
  }
  return kept;
}

std::vector<Gpu> list_gpus(const Library& runtime, const std::string& prefix, Vendor vendor) {
  int count = 0;
  if (!runtime || !runtime.try_call((prefix + "GetDeviceCount").c_str(), &count)) return {};
  std::vector<Gpu> gpus;
  for (int device = 0; device < count; ++device) {
    char text[32] = {};
    runtime.call((prefix + "DeviceGetPCIBusId").c_str(), &text[0], int{sizeof text - 1}, device);
    const std::optional<BusId> id = parse_bus_id(text);
    if (!id) throw std::runtime_error("the GPU runtime gave \"" + std::string(text) + "\" as a bus id");
    gpus.push_back({vendor, *id});
  }
  return gpus;
}

}  // namespace

std::vector<int> select_visible(const std::vector<Gpu>& gpus) {
  std::vector<int> all(gpus.size());
  std::iota(all.begin(), all.end(), 0);
  if (gpus.empty() || gpus[0].vendor == Vendor::nvidia) return filter("CUDA_VISIBLE_DEVICES", all, gpus);
  // HIP numbers what the ROCm runtime beneath it has left, and takes CUDA's variable where its own is unset.
  const char* variable = std::getenv("HIP_VISIBLE_DEVICES") != nullptr ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
  return filter(variable, filter("ROCR_VISIBLE_DEVICES", all, gpus), gpus);
}

GpuSurvey ask_gpu_runtime(const Sources& sources) {
  const std::string& folder = sources.library_folder;
  GpuSurvey survey{"runtime"};
  survey.gpus = list_gpus(Library(folder, {"libcudart.so", "libcudart.so.13", "libcudart.so.12", "libcudart.so.11.0"}),
                          "cuda", Vendor::nvidia);
  if (survey.gpus.empty()) {
    survey.gpus =
        list_gpus(Library(folder, {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"}), "hip", Vendor::amd);
  }
  if (survey.gpus.empty()) throw std::runtime_error("no CUDA or HIP runtime on the loader's path shows a GPU");
  for (int a = 0; a < std::ssize(survey.gpus); ++a) {
    for (int b = 0; b < std::ssize(survey.gpus); ++b) survey.links[{a, b}] = {LinkType::pcie, 1, 1};
  }
  return survey;
}

}  // namespace tutti::topology

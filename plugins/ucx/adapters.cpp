#include "adapters.h"

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <set>
#include <sstream>

namespace tutti::ucx {
namespace {

std::string description_of(ucp_context_h context) {
  char* text = nullptr;
  size_t bytes = 0;
  FILE* stream = open_memstream(&text, &bytes);
  if (stream == nullptr) throw std::bad_alloc();
  ucp.context_print_info(context, stream);
  std::fclose(stream);
  const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
  return {text, bytes};
}

}  // namespace

// UCP has no query for them. It prints a line for each, such as "# resource 1 : md 1 dev 1 flags -- tcp/eth0".
std::vector<std::string> adapters_of(ucp_context_h context) {
  std::set<std::string> for_rdma, for_tcp;
  std::istringstream lines(description_of(context));
  for (std::string line; std::getline(lines, line);) {
    const std::string resource = line.substr(line.rfind(' ') + 1);
    const size_t slash = resource.find('/');
    if (line.find(" resource ") == std::string::npos || slash == std::string::npos) continue;
    const std::string device = resource.substr(slash + 1);
    if (resource.starts_with("tcp/")) {
      if (device != "lo") for_tcp.insert(device);
    } else if (device.find(':') != std::string::npos) {  // Only adapters have ports.
      for_rdma.insert(device);
    }
  }
  const std::set<std::string>& adapters = for_rdma.empty() ? for_tcp : for_rdma;
  return {adapters.begin(), adapters.end()};
}

}  // namespace tutti::ucx

// The socket plugin under the guise of the 8 adapters of the described NVSwitch machine. It logs each route.
#include <dlfcn.h>
#include <tutti/net.h>

#include <map>
#include <mutex>
#include <string>

namespace {

const tutti_net_v1_t& sockets() {
  static const void* const table = dlsym(dlopen(SOCKET_PLUGIN_PATH, RTLD_NOW), "tutti_net_v1");
  return *static_cast<const tutti_net_v1_t*>(table);
}

constexpr const char* paths[] = {"/x/0000:13:00.0", "/x/0000:14:00.0", "/x/0000:23:00.0", "/x/0000:24:00.0",
                                 "/x/0000:33:00.0", "/x/0000:34:00.0", "/x/0000:43:00.0", "/x/0000:44:00.0"};
std::mutex mutex;
std::map<tutti_net_endpoint_t*, tutti_net_host_t> hosts;

tutti_net_v1_t disguise() {
  tutti_net_v1_t api = sockets();
  api.open = [](const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
    const tutti_net_status_t status = sockets().open(host, out);
    const std::lock_guard lock(mutex);
    if (status == TUTTI_NET_OK) hosts[*out] = *host;
    return status;
  };
  api.device_count = [](tutti_net_endpoint_t*) { return static_cast<int>(std::size(paths)); };
  api.properties = [](tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
    const tutti_net_status_t status = sockets().properties(endpoint, 0, out);
    out->pci_path = paths[device];
    return status;
  };
  api.listen = [](tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
                  void* handle, size_t* handle_bytes) {
    std::string line = "route";
    for (int i = 0; i < route->device_count; ++i) line.append(" ").append(std::to_string(route->devices[i]));
    const std::lock_guard lock(mutex);
    hosts[endpoint].log(hosts[endpoint].user, TUTTI_NET_LOG_INFO, (line + ".").c_str());
    const int only_device = 0;
    const tutti_net_route_t real{&only_device, 1, route->connects, route->peer_name, route->local_ip};
    return sockets().listen(endpoint, &real, out, handle, handle_bytes);
  };
  return api;
}

}  // namespace

const tutti_net_v1_t tutti_net_v1 = disguise();

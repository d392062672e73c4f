// The ib plugin with every device in every route, whatever the caller lists. The accepting side lists them backwards,
// so that with TUTTI_CROSS_NIC=1 traffic goes from one adapter to another.
#include <dlfcn.h>
#include <tutti/net.h>

#include <cstdlib>

namespace {

const tutti_net_v1_t& real_table() {
  static void* const library = dlopen(IB_PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
  if (!library) std::abort();
  return *static_cast<const tutti_net_v1_t*>(dlsym(library, "tutti_net_v1"));
}

tutti_net_status_t listen_on_all(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route,
                                 tutti_net_connection_t** out, void* handle, size_t* handle_bytes) {
  int devices[8];
  tutti_net_route_t wide = *route;
  wide.devices = devices;
  wide.device_count = real_table().device_count(endpoint);
  if (wide.device_count > 8) wide.device_count = 8;
  for (int i = 0; i < wide.device_count; ++i) devices[i] = route->connects ? i : wide.device_count - 1 - i;
  return real_table().listen(endpoint, &wide, out, handle, handle_bytes);
}

}  // namespace

const tutti_net_v1_t tutti_net_v1 = [] {
  tutti_net_v1_t table = real_table();
  table.listen = listen_on_all;
  return table;
}();

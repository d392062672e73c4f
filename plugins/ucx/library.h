// libucp, opened at run time, because loading it in the ordinary way would install signal handlers. It is never
// closed: its memory hooks patch libc. Failures are thrown, and plugin.cpp turns them into statuses.
#pragma once

#include <ucp/api/ucp.h>

#include <string>

#include "../common/status.h"

namespace tutti::ucx {

using plugin::Failure;
using plugin::PeerGone;

// clang-format off
#define TUTTI_UCP_FUNCTIONS(X) \
  X(get_version) X(get_version_string) X(config_read) X(config_modify) X(config_release) \
  X(init_version) X(context_query) X(context_print_info) X(cleanup) X(mem_map) X(mem_unmap) \
  X(worker_create) X(worker_destroy) X(worker_get_address) X(worker_release_address) X(worker_get_efd) \
  X(worker_arm) X(worker_progress) X(worker_set_am_recv_handler) X(ep_create) X(ep_close_nbx) \
  X(am_send_nbx) X(am_recv_data_nbx) X(am_data_release) X(request_free)
// clang-format on

struct Library {
#define TUTTI_UCP_MEMBER(name) decltype(&::ucp_##name) name;
  TUTTI_UCP_FUNCTIONS(TUTTI_UCP_MEMBER)
#undef TUTTI_UCP_MEMBER
  decltype(&::ucs_status_string) status_string;
};

// Valid once load_library has returned.
extern Library ucp;

// Any thread may call it, any number of times.
void load_library();

// Throws "UCX cannot <action>: <status><remedy>" unless the status is UCS_OK.
void require(ucs_status_t status, const std::string& action, const char* remedy = "");

}  // namespace tutti::ucx

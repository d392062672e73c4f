// The link to the reduction table of a network plugin.
#pragma once

#include <memory>

#include "link/in_network/reduction_link.h"

namespace tutti::net {

class Transport;

// The plugin must have the table, and the transport must outlive the link. Throws where the plugin cannot prepare.
std::unique_ptr<ReductionLink> make_plugin_reduction(Transport& transport, int device);

}  // namespace tutti::net

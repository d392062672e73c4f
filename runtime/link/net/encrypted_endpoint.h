// Puts encryption in front of any plugin: a table of net.h whose connections wrap the plugin's. It registers no memory
// and reduces nothing in the network, since either would take data past the cipher.
#pragma once

#include <tutti/net.h>

#include <optional>

#include "support/clock.h"
#include "support/secret.h"

namespace tutti::net {

struct OpenEndpoint {
  const tutti_net_v1_t* api;
  tutti_net_endpoint_t* endpoint;
};

// Closing the result closes the plugin's endpoint too, and ends the table's life.
OpenEndpoint encrypt_endpoint(const OpenEndpoint& plugin, const Secret& secret);

// As LandingWatch gives it, for the message that such a connection shows.
std::optional<Duration> landing_time_of_shown(tutti_net_connection_t* connection);

// Whether a table's last_error() tells of a message that did not decrypt.
bool tells_of_damage(const char* reason);

}  // namespace tutti::net

// The functions of net.h's table that only hand a call to a plugin's own classes.
#pragma once

#include <poll.h>

#include "status.h"

namespace tutti::plugin {

template <typename Endpoint>
tutti_net_status_t open_endpoint(const tutti_net_host_t* host, Endpoint** out) {
  return guarded([&] { *out = new Endpoint(*host); });
}

template <typename Endpoint>
void close_endpoint(Endpoint* endpoint) {
  delete endpoint;
}

// For the calls that may give a request.
template <typename Entry, typename Body>
tutti_net_status_t start_request(tutti_net_connection_t* connection, tutti_net_request_t** out, const Body& body) {
  typename Entry::Request* request = nullptr;
  const tutti_net_status_t status = Entry::enter(connection, [&](auto& channel) { return body(channel, request); });
  *out = status == TUTTI_NET_OK ? reinterpret_cast<tutti_net_request_t*>(request) : nullptr;
  return status;
}

// Adds the calls on messages. `Entry::enter(connection, body)` runs the body, guarded, on the connection's
// `Entry::Channel`. That has those calls, with false for AGAIN, and may lack flush and arm.
template <typename Entry>
constexpr tutti_net_v1_t with_messages(tutti_net_v1_t table) {
  using Channel = typename Entry::Channel;
  using Request = typename Entry::Request;
  table.abi_version = TUTTI_NET_ABI_VERSION;
  table.struct_size = sizeof table;
  table.last_error = last_error;
  table.isend = [](tutti_net_connection_t* connection, const void* header, const void* data, size_t bytes,
                   tutti_net_memory_t* memory, tutti_net_request_t** out) {
    return start_request<Entry>(connection, out, [&](Channel& channel, Request*& request) {
      return channel.send(header, data, bytes, memory, request);
    });
  };
  table.probe = [](tutti_net_connection_t* connection, tutti_net_message_t* out) {
    return Entry::enter(connection, [&](Channel& channel) { return channel.probe(*out); });
  };
  table.irecv = [](tutti_net_connection_t* connection, void* data, tutti_net_memory_t* memory,
                   tutti_net_request_t** out) {
    return start_request<Entry>(
        connection, out, [&](Channel& channel, Request*& request) { return channel.receive(data, memory, request); });
  };
  table.release = [](tutti_net_connection_t* connection) {
    return Entry::enter(connection, [](Channel& channel) { channel.release(); });
  };
  table.test = [](tutti_net_connection_t* connection, tutti_net_request_t* request) {
    return Entry::enter(connection,
                        [&](Channel& channel) { return channel.test(reinterpret_cast<Request*>(request)); });
  };
  if constexpr (requires { &Channel::flush; }) {
    table.flush = [](tutti_net_connection_t* connection, void* data, size_t bytes, tutti_net_memory_t* memory,
                     tutti_net_request_t** out) {
      return start_request<Entry>(connection, out, [&](auto& channel, Request*& request) {
        return channel.flush(data, bytes, memory, request);
      });
    };
  }
  if constexpr (requires { &Channel::arm; }) {
    table.arm = [](tutti_net_connection_t* connection, int* fd, short* events) {
      *events = POLLIN;
      return Entry::enter(connection, [&](auto& channel) { return channel.arm(*fd, *events); });
    };
  }
  return table;
}

}  // namespace tutti::plugin

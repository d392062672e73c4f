// How a connection begins and ends.
#include <cstring>

#include "connection.h"

namespace tutti::ucx {
namespace {

// Finished sends are already in the network. The wait only keeps a TCP reset from overtaking them.
constexpr std::chrono::milliseconds drain_patience{500};
// UCX destroys a closed endpoint's transports in deferred steps, for which the close request does not wait.
constexpr int closing_steps = 8;

}  // namespace

Connection::Connection(Worker& worker, std::string peer_name)
    : worker_(worker), peer_name_(std::move(peer_name)), id_(worker.add(*this)) {}

Connection::~Connection() {
  worker_.remove(id_);
  if (alarm_) worker_.wake_sleepers();
}

size_t Connection::write_handle(void* handle) const {
  const std::string& address = worker_.address();
  const Handle start{magic_number, id_, address.size()};
  std::memcpy(handle, &start, sizeof start);
  address.copy(static_cast<char*>(handle) + sizeof start, address.size());
  return sizeof start + address.size();
}

void Connection::create_endpoints(const void* peer_handle, size_t handle_bytes) {
  Handle start{};
  if (handle_bytes > sizeof start) std::memcpy(&start, peer_handle, sizeof start);
  if (start.magic != magic_number || start.address_bytes != handle_bytes - sizeof start) {
    throw Failure("the handle of " + peer_name_ + " is not one of the ucx plugin. All ranks must use the same plugin");
  }
  peer_id_ = start.connection_id;
  const auto on_error = [](void* self, ucp_ep_h, ucs_status_t status) {
    static_cast<Connection*>(self)->note_result(status);
  };
  const ucp_ep_params_t params{
      .field_mask =
          UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(static_cast<const char*>(peer_handle) + sizeof start),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {on_error, this}};
  for (Lane* lane : {&main_, &side_}) {
    ucp_ep_h endpoint = nullptr;
    require(ucp.ep_create(worker_.get(), &params, &endpoint), "reach " + peer_name_,
            ". UCX_TLS and UCX_NET_DEVICES must leave both ranks a common transport that reports failures");
    lane->endpoint = endpoint;
  }
}

// The hellos prove that UCX has connected both directions, so neither side needs the other to poll for that later.
bool Connection::join(const void* peer_handle, size_t handle_bytes) {
  if (stage_ == Stage::listening) {
    create_endpoints(peer_handle, handle_bytes);
    stage_ = Stage::joining;
    for (Lane* lane : {&main_, &side_}) send_control(*lane, lane->hello, Kind::hello, 0);
  }
  while (stage_ == Stage::joining) {
    if (hellos_ == 2 && requests_in_ucp_ == 0) {
      stage_ = Stage::open;
    } else if (!worker_.progress()) {
      if (!is_lost()) return false;
      require(loss_, "connect to " + peer_name_, ". Check that it runs, and that UCX_NET_DEVICES reaches it");
    }
  }
  return true;
}

bool Connection::close(bool drain) {
  if (stage_ == Stage::open) {
    stage_ = Stage::draining;
    drain_deadline_ = Clock::now() + drain_patience;
    if (drain && !is_lost()) send_control(main_, main_.farewell, Kind::goodbye, started_sends_);
  }
  if (stage_ == Stage::draining && drain && !drained()) return false;
  if (stage_ != Stage::closing) begin_closing();
  for (int step = 0; step < closing_steps; ++step) worker_.progress();
  if (requests_in_ucp_ != 0) return false;
  drop_input();
  return true;
}

bool Connection::drained() {
  advance();
  return is_lost() || is_before(started_sends_, receipted_sends_) || Clock::now() > drain_deadline_;
}

// By force, which cancels what is in flight. A flush would wait for the peer.
void Connection::begin_closing() {
  const bool peer_knows = is_lost() || is_before(started_sends_, receipted_sends_);
  if (stage_ == Stage::draining && !peer_knows) send_control(side_, side_.farewell, Kind::hang_up, 0);
  stage_ = Stage::closing;
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  for (Lane* lane : {&main_, &side_}) {
    void* request = lane->endpoint ? ucp.ep_close_nbx(lane->endpoint, &params) : nullptr;
    // UCX ends the close by itself. On shared memory that waits for room in the peer's queue.
    if (UCS_PTR_IS_PTR(request)) ucp.request_free(request);
    lane->endpoint = nullptr;
  }
}

// Only after the endpoint has closed: releasing a rendezvous before would tell the peer that it was received.
void Connection::drop_input() {
  inbox_.clear([&](void* data) { ucp.am_data_release(worker_.get(), data); });
}

}  // namespace tutti::ucx

#include "link/in_network/reducer_link.h"

#include <algorithm>

#include "link/in_network/reducer_connection.h"
#include "support/wire.h"

namespace tutti {
namespace {

// Results return credit, which keeps the leaders in step and the queues at the reducers' ports short.
// On 4 + 4 hosts at 1 Gbit/s, 16 MiB took 144 ms with this credit, and 157 ms with twice as much.
constexpr size_t link_credit_bytes = size_t{1} << 20;
constexpr size_t link_burst_bytes = size_t{256} << 10;
// A multiple of every element's size. Shorter messages are not worth a second connection's system calls.
constexpr size_t shard_unit_bytes = 1024;

std::vector<Endpoint> parse_reducers(const std::string& addresses) {
  std::vector<Endpoint> endpoints = parse_endpoints(addresses);
  if (endpoints.empty()) {
    fail(TUTTI_ERROR_SETTING, "TUTTI_REDUCERS={} is not a list of host:port. Write it like node8:9400,[fd00::9]:9400.",
         addresses);
  }
  return endpoints;
}

// Each reducer takes one stretch of a message, and the stretches are sent in alternating bursts. The first reducer
// has a share of every message, so it sees any difference between the leaders.
class ReducerLink final : public ReductionLink {
 public:
  explicit ReducerLink(const ReducerAccess& access) : rail_secret_(access.rail_secret), own_name_(access.own_name) {
    const std::vector<Endpoint> endpoints = parse_reducers(access.addresses);
    const auto share = [&](size_t bytes, size_t least_slices) {
      return std::max(bytes / endpoints.size() / reducer::slice_bytes, least_slices) * reducer::slice_bytes;
    };
    const reducer::Connection::Limits limits{share(link_credit_bytes, 2), share(link_burst_bytes, 1),
                                             access.longest_silence};
    for (const Endpoint& endpoint : endpoints)
      connections_.emplace_back(endpoint, access.secret, access.encrypts, limits);
  }

  // Random, so that no two rails have one name, even with one secret.
  std::string handle() const override { return Writer().put(handle_).bytes(); }

  bool join(const Rail& rail) override {
    if (rail_keys_.empty()) derive_rail_keys(rail);
    reducer::Seat seat{static_cast<uint32_t>(rail.place), static_cast<uint32_t>(rail.handles.size()), rail.own_terms,
                       rail.total_terms};
    own_name_.copy(seat.name.data(), seat.name.size());
    bool has_joined = true;
    for (size_t i = 0; i < connections_.size(); ++i) has_joined &= connections_[i].join(seat, rail_keys_[i]);
    return has_joined;
  }

  bool supports(tutti_type_t type, tutti_op_t op) const override { return kernels::find_reduce(type, op) != nullptr; }

  Progress send(Transfer& transfer) override {
    for (size_t i = 0; !transfer.begun && i < connections_.size(); ++i) {
      const Shard shard = shard_of(transfer.bytes, i);
      connections_[i].begin_send({transfer.bytes, shard.bytes, static_cast<uint8_t>(transfer.signature.plain_type()),
                                  operator_of(transfer.signature)},
                                 transfer.from + shard.offset);
    }
    return sweep(transfer, &reducer::Connection::send);
  }

  Progress receive(Transfer& transfer) override {
    for (size_t i = 0; !transfer.begun && i < connections_.size(); ++i) {
      const Shard shard = shard_of(transfer.bytes, i);
      connections_[i].begin_receive({transfer.to + shard.offset, shard.bytes});
    }
    return sweep(transfer, &reducer::Connection::receive);
  }

  // Sockets hold no buffers between calls. They stay open, so that the other leaders hear the true cause from the
  // control plane, and not from a reducer that this one has gone.
  void abandon(Transfer&) noexcept override { is_abandoned_ = true; }

  void prepare_to_sleep(WakeSources& sources) override {
    for (const reducer::Connection& connection : connections_) {
      const pollfd events = connection.awaited_events();
      const auto is_same = [&](const pollfd& other) { return other.fd == events.fd; };
      if (events.events != 0 && std::none_of(sources.descriptors.begin(), sources.descriptors.end(), is_same))
        sources.descriptors.push_back(events);
    }
  }

 private:
  struct Shard {
    size_t offset;
    size_t bytes;
  };

  Shard shard_of(size_t message_bytes, size_t index) const {
    const size_t row_bytes = shard_unit_bytes * connections_.size();
    const size_t stride = (message_bytes + row_bytes - 1) / row_bytes * shard_unit_bytes;
    const size_t offset = std::min(index * stride, message_bytes);
    return {offset, std::min(stride, message_bytes - offset)};
  }

  // One for each entry of the list, which may name a reducer twice.
  void derive_rail_keys(const Rail& rail) {
    Writer handles;
    for (const std::string& handle : rail.handles) handles.put_text(handle);
    const Secret root = prove(rail_secret_, handles.bytes());
    for (uint64_t i = 0; i < connections_.size(); ++i) rail_keys_.push_back(prove(root, Writer().put(i).bytes()));
  }

  Progress sweep(Transfer& transfer, size_t (reducer::Connection::*move)()) {
    if (is_abandoned_) fail(TUTTI_ERROR_NETWORK, "an earlier call gave up the link to the reducers.");
    size_t bytes = 0;
    for (reducer::Connection& connection : connections_) {
      try {
        bytes += (connection.*move)();
      } catch (const Error& error) {
        // A leader may have gone only because it was the first to lose another reducer.
        if (error.code() == TUTTI_ERROR_PEER) {
          for (const reducer::Connection& other : connections_) other.throw_if_closed();
        }
        throw;
      }
    }
    transfer.pass(bytes);
    if (transfer.all_moved()) return Progress::done;
    return bytes == 0 ? Progress::none : Progress::some;
  }

  Secret rail_secret_;
  std::string own_name_;
  Nonce handle_ = random_value<Nonce>();
  std::vector<Secret> rail_keys_;
  std::vector<reducer::Connection> connections_;
  bool is_abandoned_ = false;
};

}  // namespace

int count_reducers(const std::string& addresses) { return static_cast<int>(parse_reducers(addresses).size()); }

std::unique_ptr<ReductionLink> make_reducer_link(const ReducerAccess& access) {
  return std::make_unique<ReducerLink>(access);
}

}  // namespace tutti

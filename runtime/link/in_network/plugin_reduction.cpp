#include "link/in_network/plugin_reduction.h"

#include <algorithm>
#include <thread>

#include "link/net/transport.h"

namespace tutti::net {
namespace {

// The table takes a message's input and output at once, so a send and its receive wait for each other here.
class PluginReduction final : public ReductionLink {
 public:
  PluginReduction(Transport& transport, int device_index)
      : transport_(transport), plugin_(transport.plugin()), table_(*plugin_.api().reduction) {
    const tutti_net_properties_t& device = plugin_.devices()[static_cast<size_t>(device_index)];
    piece_bytes_ = std::min(device.max_message_bytes, longest_piece_bytes) / cache_line_bytes * cache_line_bytes;
    most_requests_ = std::min<size_t>(device.max_requests, pieces_in_flight);
    requests_.reserve(most_requests_);
    size_t handle_bytes = 0;
    handle_.resize(TUTTI_NET_MAX_HANDLE_BYTES);
    reserve_standard_descriptors();
    if (table_.prepare(plugin_.endpoint(), device_index, &reducer_, handle_.data(), &handle_bytes) != TUTTI_NET_OK)
      throw plugin_.last_error();
    handle_.resize(handle_bytes);
  }
  ~PluginReduction() override { leave(); }

  // Leaders must cut messages alike, so each tells how long its pieces can be.
  std::string handle() const override { return Writer().put(piece_bytes_).bytes() + handle_; }

  bool join(const Rail& rail) override {
    std::vector<const void*> handles;
    handles.reserve(rail.handles.size());
    for (const std::string& handle : rail.handles) {
      piece_bytes_ = std::min(piece_bytes_, Reader(handle).get<size_t>());
      handles.push_back(handle.data() + sizeof piece_bytes_);
    }
    reserve_standard_descriptors();
    return succeeded(table_.join(reducer_, handles.data(), rail.place, static_cast<int>(handles.size())));
  }

  // The leaders' partial results are means of different weights, which a network knows nothing of. And its
  // minimum or maximum of floats may lose a NaN.
  bool supports(tutti_type_t type, tutti_op_t op) const override {
    const bool compares_floats = type > TUTTI_UINT64 && (op == TUTTI_MIN || op == TUTTI_MAX);
    return op != TUTTI_AVG && !compares_floats && table_.supports(reducer_, type, op) != 0;
  }
  bool takes_device_memory() const override { return true; }

  Progress send(Transfer& transfer) override { return take_part(transfer, send_, receive_); }
  Progress receive(Transfer& transfer) override { return take_part(transfer, receive_, send_); }
  void abandon(Transfer& /*transfer*/) noexcept override { leave(); }
  void prepare_to_sleep(WakeSources& sources) override { sources.polling = true; }

 private:
  static constexpr size_t longest_piece_bytes = 512 << 10;
  static constexpr size_t pieces_in_flight = 8;

  struct End {
    Transfer* transfer = nullptr;
    tutti_net_memory_t* memory = nullptr;
    std::byte* data = nullptr;
    bool has_finished = false;  // While the other end was being driven.
  };

  bool succeeded(tutti_net_status_t status) const {
    if (status != TUTTI_NET_OK && status != TUTTI_NET_AGAIN) throw plugin_.last_error();
    return status == TUTTI_NET_OK;
  }

  End end_of(Transfer& transfer) const {
    std::byte* data = transfer.is_send ? const_cast<std::byte*>(transfer.from) : transfer.to;
    tutti_net_memory_t* memory = transfer.device_memory;
    return {&transfer, memory != nullptr ? memory : transport_.registration_of(data, transfer.bytes), data};
  }

  Progress take_part(Transfer& transfer, End& own, End& other) {
    if (!own.has_finished) {
      if (own.transfer == nullptr) own = end_of(transfer);
      if (other.transfer == nullptr) return Progress::none;
      const bool progressed = move_pieces(transfer);
      if (started_bytes_ < transfer.bytes || !requests_.empty()) return progressed ? Progress::some : Progress::none;
      other = {.has_finished = true};
      started_bytes_ = 0;
    }
    own = {};
    transfer.pass(transfer.bytes);
    return Progress::done;
  }

  bool move_pieces(const Transfer& transfer) {
    bool progressed = false;
    for (; !requests_.empty() && succeeded(table_.test(reducer_, requests_.front())); progressed = true)
      requests_.erase(requests_.begin());
    const tutti_type_t type = transfer.signature.plain_type();
    for (; started_bytes_ < transfer.bytes && requests_.size() < most_requests_; progressed = true) {
      const size_t bytes = std::min(piece_bytes_, transfer.bytes - started_bytes_);
      tutti_net_request_t* request = nullptr;
      if (!succeeded(table_.all_reduce(reducer_, send_.data + started_bytes_, send_.memory,
                                       receive_.data + started_bytes_, receive_.memory, bytes / type_bytes(type), type,
                                       operator_of(transfer.signature), &request)))
        break;
      if (request != nullptr) requests_.push_back(request);
      started_bytes_ += bytes;
    }
    return progressed;
  }

  void leave() noexcept {
    while (reducer_ != nullptr && table_.leave(reducer_) == TUTTI_NET_AGAIN) std::this_thread::yield();
    reducer_ = nullptr;
  }

  Transport& transport_;
  const Plugin& plugin_;
  const tutti_net_reduction_t& table_;
  tutti_net_reducer_t* reducer_ = nullptr;
  std::string handle_;
  size_t piece_bytes_ = 0;
  size_t most_requests_ = 0;

  End send_;
  End receive_;
  size_t started_bytes_ = 0;
  std::vector<tutti_net_request_t*> requests_;
};

}  // namespace

std::unique_ptr<ReductionLink> make_plugin_reduction(Transport& transport, int device) {
  return std::make_unique<PluginReduction>(transport, device);
}

}  // namespace tutti::net

// Drives numbered messages through one end of a connection, and checks those that arrive. Header and payload follow
// from a message's number, so loss, reordering and damage all show. It assumes only what net.h promises.
#pragma once

#include <deque>
#include <memory>

#include "plugin_host.h"

namespace tutti::net_test {

struct TrafficStyle {
  bool registered = false;
  bool release_eager = false;  // Reads an eager payload where probe shows it, instead of through irecv.
};

class Traffic {
 public:
  explicit Traffic(Connection& connection, TrafficStyle style = {}) : connection_(connection), style_(style) {}
  // Buffers must outlive their requests, so this disconnects if any are in flight.
  ~Traffic();

  void send(const std::vector<size_t>& sizes) { to_send_.insert(to_send_.end(), sizes.begin(), sizes.end()); }
  void expect(const std::vector<size_t>& sizes) { to_receive_.insert(to_receive_.end(), sizes.begin(), sizes.end()); }

  // Starts all it can and tests all requests. Gives whether anything started or finished.
  bool step();
  bool idle() const { return to_send_.empty() && to_receive_.empty() && sends_.empty() && receives_.empty(); }
  bool sends_finished() const { return to_send_.empty() && sends_.empty(); }
  // The buffers of unfinished requests.
  std::vector<Buffer*> buffers_in_flight() const;

 private:
  struct Transfer {
    uint64_t number;
    size_t bytes;
    std::unique_ptr<Buffer> buffer;
    tutti_net_request_t* request = nullptr;

    // At varying alignments, with guard bytes on both sides.
    unsigned char* payload() const { return buffer->data() + 1 + number % 16; }
  };

  Transfer prepare(uint64_t number, size_t bytes);
  bool start_send();
  bool start_receive();
  bool finish(std::deque<Transfer>& transfers, bool received);

  Connection& connection_;
  TrafficStyle style_;
  std::deque<size_t> to_send_, to_receive_;
  std::deque<Transfer> sends_, receives_;
  Transfer refused_send_{};  // Kept ready while isend gives AGAIN.
  uint64_t next_send_ = 0, next_receive_ = 0;
};

// Steps both ends until they are idle.
void complete(Traffic& left, Traffic& right);
// Sends messages of these sizes both ways at once.
void exchange(Traffic& left, Traffic& right, const std::vector<size_t>& sizes);

}  // namespace tutti::net_test

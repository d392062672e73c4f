#include "traffic.h"

#include <algorithm>
#include <cstring>

namespace tutti::net_test {
namespace {

constexpr size_t guard_bytes = 32;
constexpr uint64_t header_seed = uint64_t{1} << 40;

uint64_t pattern_word(uint64_t seed, size_t offset) {
  const uint64_t word = (seed * 0xD1342543DE82EF95 + offset + 1) * 0x9E3779B97F4A7C15;
  return word ^ (word >> 29);
}

void write_pattern(unsigned char* data, size_t bytes, uint64_t seed) {
  for (size_t offset = 0; offset < bytes; offset += 8) {
    const uint64_t word = pattern_word(seed, offset);
    std::memcpy(data + offset, &word, std::min<size_t>(8, bytes - offset));
  }
}

[[noreturn]] void fail(uint64_t number, const std::string& what) {
  throw std::runtime_error("message " + std::to_string(number) + ": " + what);
}

void check_pattern(const void* data, size_t bytes, uint64_t seed) {
  for (size_t offset = 0; offset < bytes; offset += 8) {
    const uint64_t word = pattern_word(seed, offset);
    if (std::memcmp(static_cast<const char*>(data) + offset, &word, std::min<size_t>(8, bytes - offset)) == 0) continue;
    fail(seed % header_seed, std::string(seed < header_seed ? "the payload" : "the header") + " is wrong near byte " +
                                 std::to_string(offset) + " of " + std::to_string(bytes));
  }
}

void check_received(const Buffer& buffer, const unsigned char* payload, size_t bytes, uint64_t number) {
  check_pattern(payload, bytes, number);
  const unsigned char* first = buffer.data();
  const auto is_set = [](unsigned char byte) { return byte != 0; };
  if (std::any_of(first, payload, is_set) || std::any_of(payload + bytes, first + buffer.size(), is_set)) {
    fail(number, "irecv wrote outside its buffer");
  }
}

}  // namespace

Traffic::~Traffic() {
  if (sends_.empty() && receives_.empty()) return;
  repeat_until("a forced disconnect", [&] { return connection_.disconnect(false); });
}

Traffic::Transfer Traffic::prepare(uint64_t number, size_t bytes) {
  Endpoint* registrar = style_.registered ? &connection_.endpoint() : nullptr;
  return {number, bytes, std::make_unique<Buffer>(bytes + guard_bytes, registrar)};
}

bool Traffic::start_send() {
  if (to_send_.empty()) return false;
  Transfer& send = refused_send_;
  if (!send.buffer) {
    send = prepare(next_send_, to_send_.front());
    write_pattern(send.payload(), send.bytes, send.number);
  }
  // isend must copy the header, so one place serves all messages.
  thread_local unsigned char header[TUTTI_NET_HEADER_BYTES];
  write_pattern(header, sizeof header, header_seed + send.number);
  const bool started =
      done(net->isend(connection_.get(), header, send.payload(), send.bytes, send.buffer->memory(), &send.request));
  std::memset(header, 0, sizeof header);
  if (!started) return false;
  if (send.request) sends_.push_back(std::move(send));
  send = {};
  to_send_.pop_front();
  ++next_send_;
  return true;
}

bool Traffic::start_receive() {
  tutti_net_message_t message{};
  if (to_receive_.empty() || !done(net->probe(connection_.get(), &message))) return false;
  check_pattern(message.header, TUTTI_NET_HEADER_BYTES, header_seed + next_receive_);
  if (message.bytes != to_receive_.front()) {
    fail(next_receive_, std::to_string(message.bytes) + " bytes instead of " + std::to_string(to_receive_.front()));
  }
  if (message.data) check_pattern(message.data, message.bytes, next_receive_);

  if (style_.release_eager && (message.data || message.bytes == 0)) {
    if (!done(net->release(connection_.get()))) return false;
  } else {
    Transfer receive = prepare(next_receive_, message.bytes);
    if (!done(net->irecv(connection_.get(), receive.payload(), receive.buffer->memory(), &receive.request))) {
      return false;
    }
    if (receive.request) {
      receives_.push_back(std::move(receive));
    } else {
      check_received(*receive.buffer, receive.payload(), receive.bytes, receive.number);
    }
  }
  to_receive_.pop_front();
  ++next_receive_;
  return true;
}

// Requests may finish in any order.
bool Traffic::finish(std::deque<Transfer>& transfers, bool received) {
  const size_t before = transfers.size();
  for (auto transfer = transfers.begin(); transfer != transfers.end();) {
    if (!done(net->test(connection_.get(), transfer->request))) {
      ++transfer;
      continue;
    }
    if (received) check_received(*transfer->buffer, transfer->payload(), transfer->bytes, transfer->number);
    transfer = transfers.erase(transfer);
  }
  return transfers.size() != before;
}

bool Traffic::step() {
  const size_t max_requests = connection_.endpoint().properties().max_requests;
  bool moved = false;
  while (sends_.size() < max_requests && start_send()) moved = true;
  while (receives_.size() < max_requests && start_receive()) moved = true;
  moved |= finish(receives_, true);
  moved |= finish(sends_, false);
  // An end that awaits nothing may still owe its peer progress.
  if (tutti_net_message_t ignored; !moved && to_receive_.empty()) done(net->probe(connection_.get(), &ignored));
  return moved;
}

std::vector<Buffer*> Traffic::buffers_in_flight() const {
  std::vector<Buffer*> buffers;
  for (const Transfer& transfer : sends_) buffers.push_back(transfer.buffer.get());
  for (const Transfer& transfer : receives_) buffers.push_back(transfer.buffer.get());
  return buffers;
}

void complete(Traffic& left, Traffic& right) {
  repeat_until("all messages to arrive", [&] {
    left.step();
    right.step();
    return left.idle() && right.idle();
  });
}

void exchange(Traffic& left, Traffic& right, const std::vector<size_t>& sizes) {
  for (Traffic* end : {&left, &right}) {
    end->send(sizes);
    end->expect(sizes);
  }
  complete(left, right);
}

}  // namespace tutti::net_test

#include "peers/numbering.h"

#include "support/checksum.h"
#include "support/wire.h"

namespace tutti {
namespace {

// Follows the body. The number of a bare acknowledgement is 0.
struct Trailer {
  uint64_t number;
  uint64_t arrived;
  uint64_t checksum;
};

constexpr size_t most_unacknowledged_bytes = 4 << 10;
// What a kept message takes beside its body.
constexpr size_t bytes_to_keep_one = 128;

uint64_t checksum_of(const Message& sealed) {
  return checksum(sealed.body.data(), sealed.body.size() - sizeof Trailer::checksum,
                  static_cast<uint64_t>(sealed.topic));
}

}  // namespace

void Numbering::send(std::list<Message>& messages, Connection& connection) {
  kept_.splice(kept_.end(), messages);
  for (auto next = std::prev(kept_.end(), static_cast<ptrdiff_t>(kept_.size() - queued_)); next != kept_.end();
       ++queued_)
    queue(*next++, acknowledged_ + queued_ + 1, connection);
  if (Message bare{Topic::welcome}; owes_acknowledgement_) queue(bare, 0, connection);
}

void Numbering::start_over() {
  queued_ = 0;
  owes_acknowledgement_ = true;
}

void Numbering::queue(Message& message, uint64_t number, Connection& connection) {
  Message sealed{message.topic, message.body + Writer().put(Trailer{number, arrived_}).bytes(), {}, message.receipt};
  const uint64_t sum = checksum_of(sealed);
  std::memcpy(sealed.body.data() + sealed.body.size() - sizeof sum, &sum, sizeof sum);
  connection.queue(std::move(sealed));
  message.receipt = nullptr;
  unacknowledged_bytes_ = 0;
  owes_acknowledgement_ = false;
}

bool Numbering::accept(Message& message) {
  Trailer trailer{};
  const size_t body_bytes = message.body.size() - std::min(message.body.size(), sizeof trailer);
  message.body.copy(reinterpret_cast<char*>(&trailer), sizeof trailer, body_bytes);
  if (message.body.size() < sizeof trailer || trailer.checksum != checksum_of(message) ||
      trailer.number > arrived_ + 1 || trailer.arrived > acknowledged_ + kept_.size()) {
    fail(TUTTI_ERROR_NETWORK, "a message was damaged on its way");
  }
  message.body.resize(body_bytes);
  for (; acknowledged_ < trailer.arrived; ++acknowledged_) {
    kept_.pop_front();
    if (queued_ > 0) --queued_;
  }
  if (trailer.number <= arrived_) return false;
  ++arrived_;
  unacknowledged_bytes_ += body_bytes + bytes_to_keep_one;
  owes_acknowledgement_ |= unacknowledged_bytes_ >= most_unacknowledged_bytes || message.topic == Topic::goodbye;
  return true;
}

}  // namespace tutti

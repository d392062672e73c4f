// Some of a mailbox's requests, as an operation.
#pragma once

#include "engine/p2p/mailbox.h"

namespace tutti {

class TransferCall final : public Operation {
 public:
  enum class Kind : uint8_t { batch, request, closing };

  // A batch's requests are chained, and it starts and recycles them. For closing it finds them itself, one by one,
  // since other threads may end them.
  TransferCall(Mailbox& mailbox, Request* first, Kind kind)
      : Operation(mailbox.monitor_), mailbox_(mailbox), first_(first), first_open_(first), kind_(kind) {}

  Progress advance() noexcept override;
  void prepare_to_sleep(WakeSources& sources) override;
  bool is_complete() const { return first_open_ == nullptr; }

 private:
  void list(Needs& needs) override;
  void note_waiting() override;
  void start_batch();
  uint64_t sum_of_steps();
  void leave();

  Mailbox& mailbox_;
  Request* first_;
  Request* first_open_;
  Kind kind_;
  bool has_begun_ = false;
  bool others_have_moved_ = false;
  uint64_t steps_ = 0;
  int64_t began_ns_ = 0;
};

// Blocks until all are done. The group's first cause is thrown.
void run_batch(Mailbox& mailbox, std::span<const tutti_transfer_t> batch);

}  // namespace tutti

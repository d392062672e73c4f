// Cuts long payloads so that streams on different rails finish together. It goes by what each has yet to deliver and by
// its measured speed, since a link may be shared, or slower than its interface says. Nothing allocates.
//
// A new rail starts with 32 KiB and doubles. One with under half the best speed gets less than its share, and one with
// under about an eighth is only tried now and then.
#pragma once

#include <optional>

#include "stream.h"

namespace tutti::tcp {

class Balancer {
 public:
  // The streams outlive it.
  explicit Balancer(std::span<const Stream> streams) : streams_(streams) {}

  // The caller queues the stripes next.
  Stripes cut(size_t payload_bytes);
  // Call it when stripes may have arrived. Otherwise the waits of later short messages count against their stream.
  void measure() {
    if (is_measuring_) read_gauges();
  }

 private:
  struct Gauge {
    OutputState last;
    int restarts = 0;
    int64_t stripes_end = 0;  // In the stream's bytes.
    bool is_measuring = false;
    std::optional<Clock::time_point> left_out_since;
    double proven_bytes = 0;
    // These two fade.
    double bytes = 0;
    double microseconds = 0;
  };
  using PerStream = std::array<double, max_streams>;

  void read_gauges();
  double best_speed() const;  // In bytes per microsecond.
  PerStream speeds() const;
  double backlog_of(size_t stream) const;
  PerStream shares(double payload_bytes) const;
  void note_stripe(size_t stream, uint32_t bytes);

  std::span<const Stream> streams_;
  std::array<Gauge, max_streams> gauges_{};
  bool is_measuring_ = false;
};

}  // namespace tutti::tcp

#include "balancer.h"

#include <algorithm>
#include <cmath>

namespace tutti::tcp {
namespace {

constexpr double least_stripe_bytes = 16 << 10;
// Measurements fade over this much time at work, which spans many ticks of the kernel's clock.
constexpr double memory_us = 500'000;
// What a new stream is trusted with, and counts as having moved at the best speed.
constexpr double first_bytes = 32 << 10;
// A stream that was left out starts anew after so many times the time that it took. Trying it then costs about 1%.
constexpr double pause_per_time_at_work = 100;
// One delayed acknowledgement can make a good stream look slow. So where its last round trip was fast, the pause is
// no longer than this, which doubles each time.
constexpr double first_pause_us = 500'000;
constexpr double longest_pause_us = 30e6;

// A full window means either that the peer is not reading, which says nothing of the link, or that a slow link has a
// long queue. The speed of the last round trip tells which.
double microseconds_at_work(const OutputState& before, const OutputState& after, double bytes) {
  const auto busy = static_cast<double>(after.busy_us - before.busy_us);
  const auto held_back = static_cast<double>(after.held_back_us - before.held_back_us);
  const double at_last_speed = 1e6 * bytes / static_cast<double>(after.bytes_per_second + 1);
  return std::max(busy - held_back, std::min(at_last_speed, busy));
}

}  // namespace

void Balancer::read_gauges() {
  is_measuring_ = false;
  for (size_t i = 0; i < streams_.size(); ++i) {
    Gauge& gauge = gauges_[i];
    const OutputState before = std::exchange(gauge.last, streams_[i].output_state());
    if (!gauge.is_measuring) continue;
    const auto bytes = static_cast<double>(gauge.last.delivered_bytes - before.delivered_bytes);
    const double microseconds = microseconds_at_work(before, gauge.last, bytes);
    const double kept = std::exp(-microseconds / memory_us);
    gauge.proven_bytes += bytes;
    gauge.bytes = kept * gauge.bytes + bytes;
    gauge.microseconds = kept * gauge.microseconds + microseconds;
    // The acknowledgement of the last segment may be put off.
    gauge.is_measuring =
        gauge.stripes_end - gauge.last.delivered_bytes > static_cast<int64_t>(gauge.last.segment_bytes);
    is_measuring_ |= gauge.is_measuring;
  }
}

double Balancer::best_speed() const {
  double best = 1;
  for (const Gauge& gauge : gauges_) best = std::max(best, gauge.bytes / (gauge.microseconds + 1000));
  return best;
}

Balancer::PerStream Balancer::speeds() const {
  const double best = best_speed();
  PerStream speeds{};
  for (size_t i = 0; i < streams_.size(); ++i) {
    speeds[i] = (gauges_[i].bytes + first_bytes) / (gauges_[i].microseconds + first_bytes / best);
  }
  // Too much on a slow stream holds up the whole payload, while too little costs next to nothing.
  const double fastest = *std::ranges::max_element(speeds);
  for (double& speed : speeds) speed *= std::min(1.0, 2 * speed / fastest);
  return speeds;
}

double Balancer::backlog_of(size_t stream) const {
  return static_cast<double>(streams_[stream].taken_bytes() - gauges_[stream].last.delivered_bytes);
}

// Leaves out one stream after another, until each that is left gets a stripe worth sending.
Balancer::PerStream Balancer::shares(double payload_bytes) const {
  for (PerStream speed = speeds();;) {
    double all_bytes = payload_bytes, all_speed = 0;
    for (size_t i = 0; i < streams_.size(); ++i) {
      all_bytes += speed[i] > 0 ? backlog_of(i) : 0;
      all_speed += speed[i];
    }
    PerStream share{};
    std::optional<size_t> least;
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (speed[i] == 0) continue;
      share[i] = all_bytes * speed[i] / all_speed - backlog_of(i);
      if (!least || share[i] < share[*least]) least = i;
    }
    if (!least || share[*least] >= least_stripe_bytes) return share;
    speed[*least] = 0;
  }
}

void Balancer::note_stripe(size_t stream, uint32_t bytes) {
  Gauge& gauge = gauges_[stream];
  if (bytes >= least_stripe_bytes) {
    gauge.stripes_end = streams_[stream].taken_bytes() + bytes;
    gauge.left_out_since.reset();
    is_measuring_ = gauge.is_measuring = true;
  } else if (!gauge.is_measuring) {
    const Clock::time_point now = Clock::now();
    if (!gauge.left_out_since) gauge.left_out_since = now;
    const std::chrono::duration<double, std::micro> pause = now - *gauge.left_out_since;
    const bool was_fast = static_cast<double>(gauge.last.bytes_per_second) >= 1e6 * best_speed() / 4;
    const double limit_us =
        was_fast ? std::min(std::ldexp(first_pause_us, gauge.restarts), longest_pause_us) : longest_pause_us;
    if (pause.count() > std::min(pause_per_time_at_work * gauge.microseconds, limit_us))
      gauge = {gauge.last, gauge.restarts + (limit_us < longest_pause_us ? 1 : 0)};
  }
}

Stripes Balancer::cut(size_t payload_bytes) {
  read_gauges();
  const PerStream share = shares(static_cast<double>(payload_bytes));
  // The others are trusted with no more than they have delivered, so a very slow one is found out cheaply.
  const size_t surest = std::ranges::max_element(gauges_, {}, &Gauge::proven_bytes) - gauges_.begin();
  Stripes stripes{};
  stripes[surest] = static_cast<uint32_t>(payload_bytes);
  for (size_t i = 0; i < streams_.size(); ++i) {
    const double trusted_bytes = gauges_[i].proven_bytes + first_bytes - backlog_of(i);
    const double bytes = std::min({share[i], trusted_bytes, static_cast<double>(stripes[surest])});
    if (i == surest || bytes < least_stripe_bytes) continue;
    stripes[i] = static_cast<uint32_t>(std::lround(bytes));
    stripes[surest] -= stripes[i];
  }
  for (size_t i = 0; i < streams_.size(); ++i) note_stripe(i, stripes[i]);
  return stripes;
}

}  // namespace tutti::tcp

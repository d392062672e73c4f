#include "overlap.h"

#include <tutti/tutti.hpp>

namespace tutti::bench {
namespace {

// A fixed amount of work, not of time, so that what the stream's thread takes from the core counts.
class Arithmetic final : public Contender {
 public:
  void run(const Call& /*call*/, int /*root*/) override {
    uint64_t value = value_;
    for (uint64_t step = 0; step < steps_; ++step) value = (value ^ value >> 7) * 0x9e3779b97f4a7c15U + 1;
    value_ = value;
  }
  void barrier() override { world().barrier(); }

  void last(double us, const Call& call, const Options& options) {
    steps_ = static_cast<uint64_t>(static_cast<double>(steps_) * us / trial_us(*this, call, options)) + 1;
  }

 private:
  uint64_t steps_ = 1'000'000;
  volatile uint64_t value_ = 0;
};

class Overlapped final : public Contender {
 public:
  explicit Overlapped(Arithmetic& arithmetic) : arithmetic_(arithmetic) {}
  void run(const Call& call, int root) override {
    check(tutti_all_reduce(call.in, call.out, call.count, call.type, call.op, tutti_world(), stream_));
    arithmetic_.run(call, root);
    check(tutti_stream_wait(stream_));
  }
  void barrier() override { world().barrier(); }

 private:
  Arithmetic& arithmetic_;
  Stream stream_;
};

}  // namespace

Measurement measure_overlap(const Call& call, const Options& options, Contender& tutti) {
  Arithmetic arithmetic;
  Overlapped overlapped(arithmetic);
  tutti.prepare(call);
  tutti.run(call, 0);
  arithmetic.last(trial_us(tutti, call, options), call, options);

  Measurement measurement;
  Overlap& overlap = measurement.overlap.emplace();
  const Entrant entrants[] = {{tutti, call, Part::paired, measurement.tutti},
                              {arithmetic, call, Part::yardstick, overlap.compute},
                              {overlapped, call, Part::paired, overlap.together}};
  measurement.iterations = race(entrants, options);
  return measurement;
}

}  // namespace tutti::bench

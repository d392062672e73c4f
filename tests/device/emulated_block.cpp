#include "emulated_block.h"

#include <array>
#include <bit>
#include <memory>
#include <random>
#include <thread>
#include <utility>

#include "device/backoff.h"
#include "emulated_fibers.h"
#include "emulated_weak_memory.h"

namespace tutti::emulated {

class Lanes {
 public:
  void run(const Block& block, const LaneBody& body) {
    block_ = block;
    body_ = &body;
    ended_ = 0;
    has_progressed_ = true;
    memory_.begin_block(*block.view);
    while (ended_ != all) {
      take_turns();
      if ((at_barrier_ | ended_) != all) {
        rest();
      } else if (at_barrier_ != 0) {
        pass_barrier();
      }
    }
    memory_.end_block();
  }

  bool any(uint32_t lane, bool holds) {
    votes_ |= holds;
    at_barrier_ |= 1U << lane;
    has_progressed_ |= std::exchange(pauses_[lane], 0) > 1;
    fibers_.suspend();
    return outcome_;
  }

  void pause(uint32_t lane) {
    ++pauses_[lane];
    fibers_.suspend();
  }

 private:
  static constexpr uint32_t all = ~uint32_t{0};
  static_assert(Block::lane_count == std::popcount(all));
  // A turn of a wait has no more barriers than this.
  static constexpr uint32_t barriers_in_a_turn = 2;

  void run_lane(uint32_t lane) {
    Block block = block_;
    block.own_lane = lane;
    (*body_)(block);
    ended_ |= 1U << lane;
    fibers_.suspend();
  }

  void take_turns() {
    const auto bits = static_cast<uint32_t>(random_());
    for (uint32_t i = 0; i < Block::lane_count; ++i) {
      const uint32_t lane = (bits / Block::lane_count + i * (bits | 1)) % Block::lane_count;
      if (((at_barrier_ | ended_) >> lane & 1) != 0) continue;
      memory_.set_lane(lane);
      fibers_.resume(lane);
    }
  }

  void pass_barrier() {
    if (ended_ != 0) fault("some lanes of a block ended while others wait at a barrier");
    outcome_ = std::exchange(votes_, false);
    at_barrier_ = 0;
    memory_.pass_barrier();
    if (++barriers_ <= barriers_in_a_turn) return;
    has_progressed_ = true;
    const auto bits = random_();
    if (bits % 256 == 0) {
      std::this_thread::sleep_for(bits / 256 % 200 * 1us);
    } else if (bits % 16 == 0) {
      std::this_thread::yield();
    }
  }

  void rest() {
    barriers_ = 0;
    has_progressed_ |= memory_.has_caught_up();
    memory_.leak_words(has_progressed_ ? 2 : 1);
    std::exchange(has_progressed_, false) ? backoff_.note_progress() : backoff_.pause();
  }

  Block block_{};
  const LaneBody* body_ = nullptr;
  uint32_t at_barrier_ = 0;  // A bit for each lane.
  uint32_t ended_ = 0;
  bool votes_ = false;
  bool outcome_ = false;
  std::array<uint32_t, Block::lane_count> pauses_{};  // Since the lane's last barrier.
  uint32_t barriers_ = 0;                             // Since the last pause.
  bool has_progressed_ = false;
  device::Backoff backoff_;
  std::minstd_rand random_{static_cast<uint32_t>(std::hash<std::thread::id>()(std::this_thread::get_id()))};
  WeakMemory memory_{static_cast<uint32_t>(random_() / 2)};
  Fibers fibers_{Block::lane_count, [this](uint32_t lane) { run_lane(lane); }};
};

bool Block::any(bool holds) const { return all_lanes->any(own_lane, holds); }
void Block::pause() const { all_lanes->pause(own_lane); }

void run_block(int gpu, uint32_t index, uint32_t count, const LaneBody& body) {
  // On the heap, since a module has little room for thread-local storage.
  thread_local const auto lanes = std::make_unique<Lanes>();
  KernelView view(gpu);
  lanes->run({index, count, 0, lanes.get(), &view}, body);
}

}  // namespace tutti::emulated

// One test for each fence in the kernels, which fails without it. The memory model is random, so each is repeated; with
// the fence no run can fail.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "emulated_block.h"
#include "gpu/frame.h"
#include "lone_rank.h"

namespace tutti::emulated::lone_rank {
namespace {

bool is_nan(float value) { return std::isnan(value); }

class Fences : public testing::Test, protected LoneRank {
 protected:
  Fences() { std::iota(data.begin(), data.end(), 1.0F); }

  void repeat(const std::function<void()>& trial) {
    for (trials_ = 0; trials_ < 200 && !HasFailure(); ++trials_) {
      clear();
      trial();
    }
  }

  // What a signal promises must hold from the moment at which it can be seen, and that moment must come.
  void expect_promise(
      const std::function<void()>& work, const std::function<bool()>& is_signalled,
      const std::function<bool()>& is_kept, const std::function<void()>& react = [] {}) const {
    bool was_signalled = false;
    const auto look = [&] {
      if (was_signalled || !is_signalled()) return;
      was_signalled = true;
      EXPECT_TRUE(is_kept());
      react();
      // A broken promise may leave the kernel waiting.
      if (HasFailure()) status->page.is_aborted = 1;
    };
    const Observer observer(look);
    work();
    look();
    EXPECT_TRUE(was_signalled);
  }
  static std::function<void()> kernel(const Argument& argument) {
    return [argument] { run_launch(0, 1, argument); };
  }

  // For an Observer: at another of the first moments in each trial.
  std::function<void()> at_some_moment(int moments, const std::function<void()>& event) const {
    return [event, left = trials_ % moments]() mutable {
      if (left-- == 0) event();
    };
  }

  // As block 0 of two.
  void leave_after(const std::function<void(const Block&)>& work, bool& has_failed) const {
    const GroupView view = group();
    run_block(0, 0, 2, [&](const Block& block) {
      work(block);
      const Frame frame(block, view);
      frame.leave(true, frame.ledger().leaving_blocks[0], {}, {}, nullptr, 0, has_failed);
    });
  }

  ProxyRequest& first_request() const { return status->page.requests[0]; }
  void answer(bool is_send) const {
    write_line(status->peers[1].queues[is_send][channel].answer, address(proxy_slot.address), answer_flag);
  }

  alignas(pack_bytes) Floats data{};

 private:
  int trials_ = 0;
};

// ---- Between GPUs that map each other ----

TEST_F(Fences, ASlotIsFilledBeforeItsStampShows) {
  repeat([&] {
    *buffer = data;
    expect_promise(
        kernel(transfer(true)), [&] { return queue(1).cells[0].stamp[0].halves[0] != 0; },
        [&] { return first_slot(1) == data; });
  });
}

TEST_F(Fences, ASlotIsReadAfterItsStamp) {
  repeat([&] {
    run(transfer(false), at_some_moment(20, [&] {
          first_slot(0) = data;
          publish(0);
        }));
    EXPECT_EQ(*buffer, data);
  });
}

TEST_F(Fences, ACellIsCleanedBeforeItIsHandedBack) {
  repeat([&] {
    auto& lines = queue(0).cells[0].data;
    for (Line& line : lines) write_line(line, 1, 1);
    publish(queue(0).received = uint64_t{1} << 30);
    expect_promise(
        kernel(transfer(false)), [&] { return queue(1).consumed != 0; },
        [&] {
          return std::ranges::all_of(lines, [](const Line& line) { return (line.halves[0] | line.halves[1]) == 0; });
        });
  });
}

TEST_F(Fences, StagingMemoryIsFilledBeforeTheBarrierShows) {
  repeat([&] {
    *buffer = data;
    expect_promise(
        kernel(broadcast(0)), [&] { return fused_channel(1).barriers[0] != 0; }, [&] { return staging(0) == data; },
        [&] { fused_channel(0).barriers[1] = fused_channel(1).barriers[0]; });
  });
}

TEST_F(Fences, StagingMemoryIsReadAfterTheBarrier) {
  repeat([&] {
    run(broadcast(1), [&] {
      if (fused_channel(1).barriers[0] == 0) return;
      staging(1) = data;
      fused_channel(0).barriers[1] = fused_channel(1).barriers[0];
    });
    EXPECT_EQ(*buffer, data);
  });
}

TEST_F(Fences, AFailedCallWithdrawsBeforeItSpoilsItsBuffer) {
  repeat([&] {
    accounts->ledger.abandonments = 1;
    expect_promise(
        kernel(broadcast(0)), [&] { return std::ranges::any_of(*buffer, is_nan); },
        [&] { return fused_channel(1).barriers[0] == withdrawn_mark; });
  });
}

// ---- With the host ----

TEST_F(Fences, ARequestAndItsDataAreWholeBeforeItsLabelShows) {
  repeat([&] {
    *buffer = data;
    expect_promise(
        kernel(transfer(true, true)), [&] { return first_request().label != 0; },
        [&] { return *proxy_slot == data && first_request().from == address(buffer.address); }, [&] { answer(true); });
  });
}

TEST_F(Fences, TheProxysDataIsReadAfterItsAnswer) {
  repeat([&] {
    run(transfer(false, true), [&] {
      if (first_request().label == 0 || *proxy_slot == data) return;
      *proxy_slot = data;
      answer(false);
    });
    EXPECT_EQ(*buffer, data);
  });
}

TEST_F(Fences, ADisagreementIsWholeBeforeItShows) {
  repeat([&] {
    publish(0, 7);
    const StatusPage::Disagreement& report = status->page.disagreement;
    expect_promise(
        kernel(transfer(false)), [&] { return report.peer_plus_one != 0; }, [&] { return report.theirs.words[1] == 7; },
        [&] { status->page.is_aborted = 1; });
  });
}

TEST_F(Fences, ACollectiveShowsItsOutcomeBeforeItsEnd) {
  const PlanCall call{.group = group(), .order = {.direct_number = 1}, .windows = {.blocks = 1, .chunk_count = 1}};
  repeat([&] {
    expect_promise(
        kernel({.kernel = Kernel::plan, .plan = call}), [&] { return status->page.ended_direct_calls != 0; },
        [&] { return status->page.completed_direct_calls != 0; });
  });
}

TEST_F(Fences, ABatchShowsItsFailureBeforeItsEnd) {
  repeat([&] {
    accounts->ledger.abandonments = 1;
    expect_promise(
        kernel(transfer(false)), [&] { return receipt->has_ended != 0; },
        [&] { return status->page.abandonment != 0 && std::ranges::all_of(*buffer, is_nan); });
  });
}

// ---- Within a GPU ----

TEST_F(Fences, ALaunchCountsItsSlicesBeforeItLeavesTheTurnstile) {
  repeat([&] {
    bool has_held = false;
    const auto has_left = [&] {
      const bool holds = accounts->turnstiles[1][1].holder != 0;
      has_held |= holds;
      return has_held && !holds;
    };
    expect_promise(kernel(transfer(true)), has_left, [&] { return queue(0).sent == 1; });
  });
}

TEST_F(Fences, ALaunchReadsTheCountAfterItPassesTheTurnstile) {
  repeat([&] {
    uint64_t& holder = accounts->turnstiles[1][1].holder;
    holder = ~uint64_t{0};
    run(transfer(true), at_some_moment(8, [&] {
          queue(0).sent = 1;
          holder = 0;
        }));
    EXPECT_EQ(queue(0).sent, 2U);
  });
}

TEST_F(Fences, ABlockWritesItsOutputBeforeItLeaves) {
  const auto write_output = [&](const Block& block) {
    copy(block.reach(buffer.address, sizeof data), data.data(), sizeof data, {block.lane(), block.lanes()});
  };
  bool has_failed = false;
  repeat([&] {
    expect_promise([&] { leave_after(write_output, has_failed); },
                   [&] { return accounts->ledger.leaving_blocks[0] != 0; }, [&] { return *buffer == data; });
  });
}

TEST_F(Fences, TheLastBlockSeesThatAnotherHasGivenUp) {
  repeat([&] {
    // After this block has found the group sound, and just before it is counted.
    bool has_entered = false, has_failed = false;
    const Observer other_block([&] {
      if (std::exchange(has_entered, false)) accounts->ledger.abandonments = accounts->ledger.leaving_blocks[0] = 1;
    });
    const GroupView view = group();
    leave_after(
        [&](const Block& block) {
          if (block.lane() == 0) has_entered = Frame(block, view).is_sound();
        },
        has_failed);
    EXPECT_TRUE(has_failed);
  });
}

}  // namespace
}  // namespace tutti::emulated::lone_rank

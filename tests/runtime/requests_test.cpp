// How requests match their messages, and that they go on without their caller.
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "runtime/operations.h"

namespace tutti::test {
namespace {

class Requests : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Requests, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Requests, OfEverySizeAreReceivedInAnotherOrderThanSent) {
  const std::vector<size_t> sizes{5'000'011, 0, 1, 1 << 20, 63, 4096, (1 << 20) + 1, 65'537, 8, 300'007};
  const int tag_count = static_cast<int>(sizes.size());
  run(GetParam().job(2), [&](const Rank& self) {
    const int peer = 1 - self.rank;
    for (const bool receives_come_first : {false, true}) {
      std::vector<Posted> sends, receives(sizes.size());
      for (int tag = tag_count; receives_come_first && tag-- > 0;)
        receives[tag] = post_receive(self.world, peer, tag, sizes[tag]);
      self.meet();
      for (int tag = 0; tag < tag_count; ++tag)
        sends.push_back(post_send(self.world, peer, tag, sizes[tag], 100 * self.rank + tag));
      self.meet();
      for (int tag = tag_count; tag-- > 0;) {
        if (!receives_come_first) receives[tag] = post_receive(self.world, peer, tag, sizes[tag]);
        EXPECT_TRUE(receives[tag].brings(100 * peer + tag));
        EXPECT_THAT(receives[tag].info, testing::FieldsAre(peer, tag));
      }
      finish_all(sends);
      EXPECT_THAT(sends[3].info, testing::FieldsAre(peer, 3));
    }
  });
}

TEST_P(Requests, OfOneTagKeepTheirOrderAlsoWhereAShortOneFollowsALongOne) {
  run(GetParam().job(2), [](const Rank& self) {
    const auto bytes_of = [](int i) { return i % 7 == 0 ? long_bytes : size_t{9}; };
    std::vector<Posted> requests;
    for (int i = 0; i < 20; ++i) {
      requests.push_back(self.rank == 0 ? post_send(self.world, 1, INT32_MAX, bytes_of(i), i)
                                        : post_receive(self.world, 0, INT32_MAX, bytes_of(i)));
    }
    for (int i = 20; i-- > 0;) EXPECT_TRUE(requests[i].brings(i));
  });
}

TEST_P(Requests, FromAnyRankTellThePeerAndKeepEachPeersOrder) {
  run(GetParam().job(4), [](const Rank& self) {
    // Ranks of this group are not the world's.
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_split(self.world, 0, -self.rank, &group));
    const int rank = 3 - self.rank;
    for (const size_t bytes : {size_t{16}, long_bytes}) {
      std::vector<Posted> sends;
      for (int i = 0; i < 2; ++i) sends.push_back(post_send(group, 1, 5, bytes, 10 * rank + i));
      std::map<int, int> received;
      for (int i = 0; rank == 1 && i < 8; ++i) {
        Posted receive = post_receive(group, TUTTI_ANY_RANK, 5, bytes);
        receive.finish();
        EXPECT_TRUE(receive.brings(10 * receive.info.peer + received[receive.info.peer]++));
      }
      finish_all(sends);
      self.meet();
    }
  });
}

TEST_P(Requests, WithAnyTagTakeAPeersMessagesInTheOrderSent) {
  run(GetParam().job(3), [](const Rank& self) {
    const int tags[] = {9, 0, 4, 9, 1000};
    std::vector<Posted> sends;
    for (int i = 0; self.rank != 0 && i < 5; ++i)
      sends.push_back(post_send(self.world, 0, tags[i], 24, 10 * self.rank + i));
    EXPECT_OK(tutti_barrier(self.world, nullptr));
    for (int peer = 2; self.rank == 0 && peer > 0; --peer) {
      EXPECT_TRUE(post_receive(self.world, peer, 4, 24).brings(10 * peer + 2));
      for (const int i : {0, 1, 3, 4}) {
        Posted receive = post_receive(self.world, peer, TUTTI_ANY_TAG, 24);
        EXPECT_TRUE(receive.brings(10 * peer + i));
        EXPECT_THAT(receive.info, testing::FieldsAre(peer, tags[i]));
      }
    }
    finish_all(sends);
  });
}

TEST_P(Requests, TheEarliestReceiveThatFitsGetsTheMessage) {
  run(GetParam().job(2), [](const Rank& self) {
    std::vector<tutti_message_t> wanted{
        {0, 7}, {TUTTI_ANY_RANK, 7}, {0, TUTTI_ANY_TAG}, {TUTTI_ANY_RANK, TUTTI_ANY_TAG}, {0, 7}};
    for (size_t round = 0; round < wanted.size(); ++round) {
      std::rotate(wanted.begin(), wanted.begin() + 1, wanted.end());
      std::vector<Posted> requests;
      if (self.rank == 0) self.meet();
      for (int i = 0; i < 5; ++i) {
        requests.push_back(self.rank == 0 ? post_send(self.world, 1, 7, 8, i)
                                          : post_receive(self.world, wanted[i].peer, wanted[i].tag, 8));
      }
      if (self.rank == 1) self.meet();
      for (int i = 0; i < 5; ++i) EXPECT_TRUE(requests[i].brings(i));
    }
  });
}

TEST_P(Requests, WithWildcardsTakeNothingOfCollectivesOrOtherGroups) {
  run(GetParam().job(2), [](const Rank& self) {
    const int peer = 1 - self.rank;
    Posted any = post_receive(self.world, TUTTI_ANY_RANK, TUTTI_ANY_TAG, 8);
    tutti_group_t other = copy_of_world(self);
    Posted send = post_send(other, peer, 0, 8, self.rank);
    EXPECT_OK(tutti_all_reduce(std::vector<uint8_t>(8).data(), std::vector<uint8_t>(8).data(), 8, TUTTI_UINT8,
                               TUTTI_SUM, self.world, nullptr));
    EXPECT_TRUE(post_receive(other, peer, 0, 8).brings(peer));
    send.finish();
    EXPECT_OK(tutti_request_cancel(any.request));
  });
}

TEST(OwnRequests, MatchWhicheverComesFirst) {
  for (const int size : {1, 2}) {
    run({.size = size}, [](const Rank& self) {
      for (const size_t bytes : {size_t{0}, size_t{5}, long_bytes}) {
        Posted early = post_receive(self.world, self.rank, 1, bytes);
        Posted second = post_send(self.world, self.rank, 2, bytes, 2);
        EXPECT_FALSE(early.has_ended());
        post_send(self.world, self.rank, 1, bytes, 1).finish();
        Posted late = post_receive(self.world, TUTTI_ANY_RANK, TUTTI_ANY_TAG, bytes);
        second.finish();
        EXPECT_TRUE(early.brings(1));
        EXPECT_TRUE(late.brings(2));
        EXPECT_THAT(late.info, testing::FieldsAre(self.rank, 2));
      }
    });
  }
}

TEST_P(Requests, OfTagZeroPairWithBlockingQueuedAndBatchedCalls) {
  enum class Way { request, blocking, queued, batched };
  run(GetParam().job(2), [](const Rank& self) {
    const HostStream host_stream;
    const auto transfer = [&](Way way, size_t bytes, int seed) {
      const bool sends = self.rank == 0;
      if (way == Way::request)
        return (sends ? post_send(self.world, 1, 0, bytes, seed) : post_receive(self.world, 0, 0, bytes)).brings(seed);
      Posted call{payload(sends ? seed : -1, bytes)};
      const tutti_transfer_t one{sends ? TUTTI_SEND : TUTTI_RECV, call.data.data(), bytes, TUTTI_UINT8, 1 - self.rank};
      tutti_stream_t stream = way == Way::queued ? static_cast<tutti_stream_t>(host_stream) : nullptr;
      EXPECT_OK(way == Way::batched ? tutti_batch(&one, 1, self.world, stream)
                : sends             ? tutti_send(one.buffer, bytes, TUTTI_UINT8, 1, self.world, stream)
                                    : tutti_recv(one.buffer, bytes, TUTTI_UINT8, 0, self.world, stream));
      EXPECT_OK(tutti_stream_wait(host_stream));
      return call.brings(seed);
    };
    // None of the calls with tag 0 may take this one.
    Posted tagged = self.rank == 0 ? post_send(self.world, 1, 1, 11, 99) : Posted{};
    int seed = 0;
    for (const size_t bytes : {size_t{11}, long_bytes}) {
      for (const Way way : {Way::blocking, Way::queued, Way::batched}) {
        for (const int requester : {0, 1})
          EXPECT_TRUE(transfer(self.rank == requester ? Way::request : way, bytes, ++seed));
      }
    }
    if (self.rank == 1) tagged = post_receive(self.world, 0, 1, 11);
    EXPECT_TRUE(tagged.brings(99));
  });
}

TEST_P(Requests, AndBlockingCallsMatchInTheOrderOfTheirCalls) {
  run(GetParam().job(2), [](const Rank& self) {
    Posted first =
        self.rank == 0 ? post_send(self.world, 1, 0, long_bytes, 1) : post_receive(self.world, 0, 0, long_bytes);
    Posted second{payload(self.rank == 0 ? 2 : 0, 5)};
    EXPECT_OK(self.rank == 0 ? tutti_send(second.data.data(), 5, TUTTI_UINT8, 1, self.world, nullptr)
                             : tutti_recv(second.data.data(), 5, TUTTI_UINT8, 0, self.world, nullptr));
    EXPECT_TRUE(second.brings(2));
    EXPECT_TRUE(first.brings(1));
  });
}

TEST_P(Requests, ThousandsMayBeOpen) {
  run(GetParam().job(2), [](const Rank& self) {
    constexpr int tag_count = 5000;
    const int peer = 1 - self.rank;
    std::vector<Posted> sends, receives(tag_count);
    // Half of the messages find their receive, and half are unexpected.
    for (int tag = tag_count - 1; tag >= 0; tag -= 2) receives[tag] = post_receive(self.world, peer, tag, tag % 40);
    for (int tag = 0; tag < tag_count; ++tag) sends.push_back(post_send(self.world, peer, tag, tag % 40, tag + peer));
    self.meet();
    for (int tag = tag_count - 2; tag >= 0; tag -= 2) receives[tag] = post_receive(self.world, peer, tag, tag % 40);
    finish_all(sends);
    for (int tag = 0; tag < tag_count; ++tag) EXPECT_TRUE(receives[tag].brings(tag + self.rank));
  });
}

TEST_P(Requests, ShortSendsEndWithoutTheirReceiveAgainAndAgain) {
  run(GetParam().job(2), [](const Rank& self) {
    // Together they are several times the credit, so it must come back.
    for (int round = 0; round < 12; ++round) {
      if (self.rank == 0) post_send(self.world, 1, round, 1'000'003, round).finish();
      self.meet();
      if (self.rank == 1) {
        EXPECT_TRUE(post_receive(self.world, 0, round, 1'000'003).brings(round));
      }
      EXPECT_OK(tutti_barrier(self.world, nullptr));
    }
  });
}

size_t resident_bytes() {
  size_t total_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * static_cast<size_t>(getpagesize());
}

TEST_P(Requests, ThatAreUnexpectedTakeBoundedMemoryAndHoldUpNoLaterMessage) {
  constexpr size_t bytes = 512 << 10, count = 250;
  run(GetParam().job(2), [&](const Rank& self) {
    std::vector<uint8_t> data = payload(self.rank, bytes);
    std::vector<Posted> sends(self.rank == 0 ? count : 0);
    const size_t before = resident_bytes();
    self.meet();
    for (Posted& send : sends) EXPECT_OK(tutti_isend(data.data(), bytes, TUTTI_UINT8, 1, 1, self.world, &send.request));
    (self.rank == 0 ? post_send(self.world, 1, 2, 8) : post_receive(self.world, 0, 2, 8)).finish();
    self.meet();
    EXPECT_LT(resident_bytes(), before + count * bytes / 2);
    const size_t ended = std::count_if(sends.begin(), sends.end(), std::mem_fn(&Posted::has_ended));
    EXPECT_LE(ended * bytes, size_t{4} << 20);
    self.meet();
    const std::vector<uint8_t> expected = payload(0, bytes);
    for (size_t i = 0; self.rank == 1 && i < count; ++i) {
      tutti_request_t receive = nullptr;
      data.back() = ~expected.back();
      ASSERT_OK(tutti_irecv(data.data(), bytes, TUTTI_UINT8, 0, 1, self.world, &receive));
      ASSERT_OK(tutti_request_wait(receive, nullptr));
      ASSERT_EQ(data.back(), expected.back());
    }
    finish_all(sends);
  });
}

TEST_P(Requests, GoOnWhileTheirRankIsInACollectiveOrInNoCall) {
  run(GetParam().job(2), [](const Rank& self) {
    tutti_group_t other = copy_of_world(self);
    const std::function<void()> elsewhere[] = {self.meet, [&] { EXPECT_OK(tutti_barrier(self.world, nullptr)); },
                                               [&] { EXPECT_OK(tutti_barrier(other, nullptr)); }};
    for (const auto& stay_away : elsewhere) {
      for (const int waiter : {0, 1}) {
        Posted own =
            self.rank == 0 ? post_send(self.world, 1, 3, long_bytes, 7) : post_receive(self.world, 0, 3, long_bytes);
        if (self.rank == waiter) own.finish();
        stay_away();
        EXPECT_TRUE(own.brings(7));
      }
    }
  });
}

TEST_P(Requests, EndByTestsAlone) {
  run(GetParam().job(2), [](const Rank& self) {
    Posted send = post_send(self.world, 1 - self.rank, 6, long_bytes, self.rank);
    EXPECT_FALSE(send.has_ended());
    self.meet();
    Posted receive = post_receive(self.world, TUTTI_ANY_RANK, TUTTI_ANY_TAG, long_bytes);
    EXPECT_TRUE(comes_true([&] { return receive.has_ended() && send.has_ended(); }));
    EXPECT_TRUE(receive.brings(1 - self.rank));
    EXPECT_THAT(receive.info, testing::FieldsAre(1 - self.rank, 6));
  });
}

TEST_P(Requests, OfSeveralThreadsShareAGroup) {
  run(GetParam().job(2), [](const Rank& self) {
    const int peer = 1 - self.rank;
    Posted handed_over = post_receive(self.world, peer, 9, 40);
    const std::jthread waiter([&] { EXPECT_TRUE(handed_over.brings(9)); });
    std::vector<std::jthread> threads;
    for (int tag = 0; tag < 4; ++tag) {
      threads.emplace_back([&, tag] {
        for (int i = 0; i < 30; ++i) {
          const size_t bytes = i == 11 ? long_bytes : 997 * i;
          Posted send = post_send(self.world, peer, tag, bytes, 1000 * self.rank + 100 * tag + i);
          EXPECT_TRUE(post_receive(self.world, peer, tag, bytes).brings(1000 * peer + 100 * tag + i));
          send.finish();
        }
      });
    }
    for (int i = 0; i < 10; ++i) EXPECT_OK(tutti_barrier(self.world, nullptr));
    threads.clear();
    post_send(self.world, peer, 9, 40, 9).finish();
  });
}

struct Envelope {
  int from;
  int to;
  int tag;
};

// A tag fixes the length, so that a receive from any rank fits whichever message it gets.
constexpr size_t bytes_of_tag[] = {0, 1, 8, 200, 4097, 70'001, 900'001, 1'100'003};

std::vector<Envelope> random_traffic(uint64_t seed, int size) {
  std::mt19937_64 random(seed);
  std::vector<Envelope> traffic(200);
  for (Envelope& message : traffic) {
    const size_t tags = random() % 3 == 0 ? std::size(bytes_of_tag) : 5;
    message = {static_cast<int>(random() % size), static_cast<int>(random() % size), static_cast<int>(random() % tags)};
  }
  return traffic;
}

void take_part_in_traffic(const Rank& self, uint64_t seed) {
  SCOPED_TRACE(testing::Message() << "seed " << seed);
  std::mt19937_64 random(seed * 100 + self.rank);
  std::vector<Envelope> outgoing = random_traffic(seed, self.size), incoming = outgoing;
  std::erase_if(outgoing, [&](const Envelope& message) { return message.from != self.rank; });
  std::erase_if(incoming, [&](const Envelope& message) { return message.to != self.rank; });
  const bool any_rank = (seed + self.rank) % 3 == 1, any_tag = (seed + self.rank) % 3 == 2;
  if (any_tag) {
    std::stable_sort(incoming.begin(), incoming.end(), [](auto& a, auto& b) { return a.from > b.from; });
  } else {
    std::shuffle(incoming.begin(), incoming.end(), random);
  }

  // The nth message with an envelope belongs in the nth receive that got that envelope.
  std::map<int, uint64_t> sent, received;
  const auto next_seed = [](std::map<int, uint64_t>& counts, Envelope message) {
    const int key = 100 * message.from + 10 * message.to + message.tag;
    return 1000 * counts[key]++ + key;
  };
  std::vector<Posted> sends, receives;
  while (sends.size() < outgoing.size() || receives.size() < incoming.size()) {
    const uint64_t move = random() % 3;
    if (move == 0 && sends.size() < outgoing.size()) {
      const Envelope next = outgoing[sends.size()];
      sends.push_back(post_send(self.world, next.to, next.tag, bytes_of_tag[next.tag], next_seed(sent, next)));
    } else if (move == 1 && receives.size() < incoming.size()) {
      const Envelope next = incoming[receives.size()];
      receives.push_back(post_receive(self.world, any_rank ? TUTTI_ANY_RANK : next.from,
                                      any_tag ? TUTTI_ANY_TAG : next.tag, bytes_of_tag[next.tag]));
    } else if (std::vector<Posted>& open = random() % 2 == 0 ? sends : receives; !open.empty()) {
      open[random() % open.size()].has_ended();
    }
  }
  finish_all(sends);
  for (Posted& receive : receives) {
    receive.finish();
    EXPECT_TRUE(receive.brings(next_seed(received, {receive.info.peer, self.rank, receive.info.tag})));
  }
}

TEST_P(Requests, RandomTrafficArrivesWholeAndInOrder) {
  run(GetParam().job(3), [](const Rank& self) {
    for (uint64_t seed = 1; seed <= 3; ++seed) {
      take_part_in_traffic(self, seed);
      self.meet();
    }
  });
}

}  // namespace
}  // namespace tutti::test

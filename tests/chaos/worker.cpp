// One rank of a chaos job. It makes checked calls, shrinks after each failure, and grows once if it is told to. It
// reports on its standard output, and takes the commands of job.py from its input.
#include <arpa/inet.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <semaphore>
#include <string>
#include <vector>

#include "grow/leaders_word.h"
#include "runtime/resets.h"

namespace {

std::mutex regrouping;
tutti_group_t group = nullptr;
std::atomic<bool> is_told_to_finish = false;
std::atomic<int> wanted_newcomers = 0;
std::atomic<bool> dies_as_leader = false;
bool has_tried_to_grow = false;
int world = 0;            // 1 is the grown one.
uint32_t generation = 0;  // Within the world.
std::binary_semaphore told_to_retry(0);

void say(const std::string& line) {
  std::printf("%s\n", line.c_str());
  std::fflush(stdout);
}

// With the firewall's help, this is how it looks where a proxy closes the connections to a host.
void close_connections_to(int host) {
  for (int fd = 3; fd < 2048; ++fd) {
    const long copy = syscall(SYS_dup, fd);
    sockaddr_in peer{};
    socklen_t length = sizeof peer;
    if (syscall(SYS_getpeername, copy, &peer, &length) == 0 && peer.sin_family == AF_INET &&
        static_cast<int>(ntohl(peer.sin_addr.s_addr) % 256) == host + 1)
      syscall(SYS_shutdown, copy, SHUT_RD);
    syscall(SYS_close, copy);
  }
}

// An abort during a shrink or a growth would end that.
void abort_group() {
  const std::lock_guard lock(regrouping);
  tutti_group_abort(group, "chaos");
  say("aborted");
}

void say_address() {
  const char* address = "";
  tutti_job_address(tutti_world(), &address);
  say(std::string("address ") + address);
}

void obey() {
  std::vector<std::jthread> aborters;
  std::string command;
  for (int number = 0; !is_told_to_finish && std::cin >> command >> number;) {
    std::mt19937 random(static_cast<unsigned>(number));
    if (command == "reset") tutti::test::reset_connections(random, 0.5);
    if (command == "close") close_connections_to(number);
    if (command == "abort") aborters.emplace_back(abort_group);
    if (command == "address") say_address();
    if (command == "doom") dies_as_leader = true;
    if (command == "grow") {
      wanted_newcomers = number;
      say("will grow");
    }
    is_told_to_finish = command == "finish";
  }
  is_told_to_finish = true;
  told_to_retry.release();
}

std::vector<int> members() {
  int size = 0;
  tutti_group_size(group, &size);
  std::vector<int> ranks(static_cast<size_t>(size));
  for (int rank = 0; rank < size; ++rank) tutti_group_to_world_rank(group, rank, &ranks[static_cast<size_t>(rank)]);
  return ranks;
}

void move_to(tutti_group_t next) {
  if (group != nullptr && group != tutti_world()) tutti_group_destroy(group);
  group = next;
  std::string line = "group " + std::to_string(world) + "." + std::to_string(generation);
  for (const int rank : members()) line.append(" ").append(std::to_string(rank));
  say(line);
}

// The counts are the same in every step, so only this tells a message from the one before it.
uint32_t value_of(int world_rank, uint32_t step, size_t index) {
  return (step * 2654435761U + static_cast<uint32_t>(index)) * static_cast<uint32_t>(2 * world_rank + 3) + step;
}

void check(bool is_right, const char* call, uint32_t step) {
  if (!is_right) say(std::string("wrong ") + call + " in step " + std::to_string(step));
}

// False where a call has failed.
bool make_step(uint32_t step) {
  const std::vector<int> ranks = members();
  int place = 0;
  tutti_group_rank(group, &place);
  const int own = ranks[static_cast<size_t>(place)];
  for (const size_t count : {1, 700, 70001}) {
    std::vector<uint32_t> values(count), sums(count);
    for (size_t i = 0; i < count; ++i) {
      values[i] = value_of(own, step, i);
      for (const int rank : ranks) sums[i] += value_of(rank, step, i);
    }
    if (tutti_all_reduce(values.data(), values.data(), count, TUTTI_UINT32, TUTTI_SUM, group, nullptr) != TUTTI_SUCCESS)
      return false;
    check(values == sums, "all_reduce", step);
  }
  // With rings alone, a shrink is the first to need most connections.
  if (generation == 0 && getenv("TUTTI_ALGO") != nullptr) return true;
  constexpr size_t block = 500;
  std::vector<uint32_t> sent(block * ranks.size()), got(sent.size()), expected(sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    sent[i] = value_of(own, step, i);
    expected[i] = value_of(ranks[i / block], step, static_cast<size_t>(place) * block + i % block);
  }
  if (tutti_all_to_all(sent.data(), got.data(), block, TUTTI_UINT32, group, nullptr) != TUTTI_SUCCESS) return false;
  check(got == expected, "all_to_all", step);
  return true;
}

bool grow(int count) {
  const std::lock_guard lock(regrouping);
  has_tried_to_grow = true;
  if (dies_as_leader) tutti::test::before_leaders_word = [](int) { raise(SIGKILL); };
  // A fault may keep the newcomers away.
  tutti_group_set_timeout(group, 15);
  tutti_group_t grown = nullptr;
  if (tutti_group_grow(group, count, &grown) != TUTTI_SUCCESS) {
    say(std::string("cannot grow ") + tutti_last_error());
    tutti_group_set_timeout(group, std::stod(getenv("TUTTI_TIMEOUT")));
    return false;
  }
  // No shrink of the old group may take this place.
  say("group 0." + std::to_string(generation + 1) + " grown");
  world = 1;
  generation = 0;
  move_to(grown);
  return true;
}

// True once all are told to finish, and false where the group has failed.
bool make_steps() {
  for (uint32_t step = generation << 16; make_step(step); ++step) {
    std::array<int, 3> wishes{is_told_to_finish ? 0 : 1, wanted_newcomers, has_tried_to_grow ? 1 : 0};
    if (tutti_all_reduce(wishes.data(), wishes.data(), 3, TUTTI_INT32, TUTTI_MAX, group, nullptr) != TUTTI_SUCCESS)
      break;
    const auto [goes_on, newcomers, has_tried] = wishes;
    if (goes_on == 0) return true;
    if (newcomers != 0 && has_tried == 0 && grow(newcomers)) return make_steps();
    say("step");
    usleep(40000);
  }
  say(std::string("failed ") + tutti_last_error());
  return false;
}

bool shrink() {
  const std::lock_guard lock(regrouping);
  tutti_group_t survivors = nullptr;
  if (tutti_group_shrink(group, &survivors) != TUTTI_SUCCESS) {
    say(std::string("stops ") + tutti_last_error());
    return false;
  }
  ++generation;
  move_to(survivors);
  return true;
}

}  // namespace

int main() {
  has_tried_to_grow = getenv("TUTTI_JOIN") != nullptr;
  world = has_tried_to_grow ? 1 : 0;
  tutti_group_t joined = nullptr;
  if ((world == 1 ? tutti_join(nullptr, &joined) : tutti_init(nullptr)) != TUTTI_SUCCESS) {
    say(std::string("cannot start ") + tutti_last_error());
    return world == 1 ? 0 : 1;
  }
  move_to(tutti_world());
  std::jthread listener(obey);
  for (int retries = 0; !make_steps();) {
    if (shrink()) continue;
    if (retries++ > 0) break;
    // By then the winners have ended and the network has healed, which must not let this side go on after all.
    told_to_retry.acquire();
    if (!shrink()) break;
  }
  listener.join();
  return tutti_finalize() == TUTTI_SUCCESS ? 0 : 1;
}

// One rank of a chaos job. It makes checked calls and shrinks after each failure. It reports on its standard output,
// and takes the commands of job.py from its input.
#include <arpa/inet.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <semaphore>
#include <string>
#include <vector>

#include "runtime/resets.h"

namespace {

std::mutex shrinking;
tutti_group_t group = nullptr;
std::atomic<bool> is_told_to_finish = false;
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

// An abort during a shrink would end that.
void abort_group() {
  const std::lock_guard lock(shrinking);
  tutti_group_abort(group, "chaos");
  say("aborted");
}

void obey() {
  std::vector<std::jthread> aborters;
  std::string command;
  for (int number = 0; !is_told_to_finish && std::cin >> command >> number;) {
    std::mt19937 random(static_cast<unsigned>(number));
    if (command == "reset") tutti::test::reset_connections(random, 0.5);
    if (command == "close") close_connections_to(number);
    if (command == "abort") aborters.emplace_back(abort_group);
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

// The counts are the same in every step, so only this tells a message from the one before it.
uint32_t value_of(int world_rank, uint32_t step, size_t index) {
  return (step * 2654435761U + static_cast<uint32_t>(index)) * static_cast<uint32_t>(2 * world_rank + 3) + step;
}

void check(bool is_right, const char* call, uint32_t step) {
  if (!is_right) say(std::string("wrong ") + call + " in step " + std::to_string(step));
}

// False where a call has failed.
bool make_step(int own, uint32_t step) {
  const std::vector<int> ranks = members();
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
  constexpr size_t block = 500;
  const auto place = static_cast<size_t>(std::ranges::find(ranks, own) - ranks.begin());
  std::vector<uint32_t> sent(block * ranks.size()), got(sent.size()), expected(sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    sent[i] = value_of(own, step, i);
    expected[i] = value_of(ranks[i / block], step, place * block + i % block);
  }
  if (tutti_all_to_all(sent.data(), got.data(), block, TUTTI_UINT32, group, nullptr) != TUTTI_SUCCESS) return false;
  check(got == expected, "all_to_all", step);
  return true;
}

// True once all are told to finish, and false where the group has failed.
bool make_steps(int own, uint32_t generation) {
  for (uint32_t step = generation << 16; make_step(own, step); ++step) {
    int is_over = is_told_to_finish ? 1 : 0;
    if (tutti_all_reduce(&is_over, &is_over, 1, TUTTI_INT32, TUTTI_MIN, group, nullptr) != TUTTI_SUCCESS) break;
    if (is_over != 0) return true;
    say("step");
    usleep(40000);
  }
  say(std::string("failed ") + tutti_last_error());
  return false;
}

bool shrink(uint32_t generation) {
  const std::lock_guard lock(shrinking);
  tutti_group_t survivors = nullptr;
  if (tutti_group_shrink(group, &survivors) != TUTTI_SUCCESS) {
    say(std::string("stops ") + tutti_last_error());
    return false;
  }
  if (group != tutti_world()) tutti_group_destroy(group);
  group = survivors;
  std::string line = "group " + std::to_string(generation);
  for (const int rank : members()) line.append(" ").append(std::to_string(rank));
  say(line);
  return true;
}

}  // namespace

int main() {
  int own = 0;
  if (tutti_init(nullptr) != TUTTI_SUCCESS) {
    say(std::string("failed ") + tutti_last_error());
    return 1;
  }
  group = tutti_world();
  tutti_group_rank(group, &own);
  std::jthread listener(obey);
  for (uint32_t generation = 0, retries = 0; !make_steps(own, generation++);) {
    if (shrink(generation)) continue;
    if (retries++ > 0) break;
    // By then the winners have ended and the network has healed, which must not let this side go on after all.
    told_to_retry.acquire();
    if (!shrink(generation)) break;
  }
  listener.join();
  return tutti_finalize() == TUTTI_SUCCESS ? 0 : 1;
}

#include "links.h"

#include <thread>

#include "rounds.h"
#include "support/wire.h"

namespace tutti::report {
namespace {

// Many packets long, so that a wrong MTU shows while connecting, where it holds up no other pair.
constexpr size_t first_bytes = 64 << 10;
// Long beside a round trip, and short enough for a hundred rounds.
constexpr Duration long_enough = 25ms;
constexpr int most_pings = 100;
constexpr int repeat_count = 2;
constexpr uint64_t no_more_transfers = UINT64_MAX;

thread_local Instant deadline = Instant::max();

int is_past_deadline() { return Clock::now() > deadline ? 1 : 0; }

}  // namespace

Deadline::Deadline(Duration limit) {
  tutti_set_interrupt_check(is_past_deadline);
  deadline = Clock::now() + limit;
}

Deadline::~Deadline() { deadline = Instant::max(); }

bool Deadline::has_passed() const { return is_past_deadline() != 0; }

void check(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) throw Error(result, tutti_last_error());
}

template <typename Work>
void Link::attempt(const Work& work) {
  if (!problem_.empty()) return;
  try {
    work();
  } catch (const Error& error) {
    problem_ = error.what();
    if (group_ != nullptr) tutti_group_abort(group_, error.what());
  }
}

template <typename Work>
void Link::within_limit(const char* what_hangs, const Work& work) {
  const Deadline end(limit_);
  try {
    work();
  } catch (const Error& error) {
    // Where the peer's limit came first, its sentence would only say that it was interrupted.
    if (!end.has_passed() && error.code() != TUTTI_ERROR_ABORTED) throw;
    fail(TUTTI_ERROR_TIMEOUT, "No answer within {} s{}", to_seconds(limit_), what_hangs);
  }
}

void Link::connect() {
  const int ranks[] = {std::min(own_rank_, peer_rank_), std::max(own_rank_, peer_rank_)};
  const std::string name = fmt::format("{}-{}", ranks[0], ranks[1]);
  attempt([&] {
    within_limit(". Check the routes and TUTTI_SOCKET_IFNAME, and open the firewall for TUTTI_PORT_RANGE.",
                 [&] { check(tutti_group_create(name.c_str(), ranks, 2, &group_)); });
  });
  attempt([&] {
    within_limit(
        " through the network plugin, though the control connection works. Check the plugin's network, and "
        "that the MTU is the same along the path.",
        [&] { swap_text(std::string(first_bytes, '\0')); });
  });
}

std::string Link::swap_text(const std::string& mine) {
  const auto swap_bytes = [&](const void* out, size_t out_bytes, void* in, size_t in_bytes) {
    const tutti_transfer_t both[] = {{TUTTI_SEND, const_cast<void*>(out), out_bytes, TUTTI_UINT8, other()},
                                     {TUTTI_RECV, in, in_bytes, TUTTI_UINT8, other()}};
    check(tutti_batch(both, 2, group_, nullptr));
  };
  const uint64_t own_length = mine.size();
  uint64_t length = 0;
  swap_bytes(&own_length, sizeof own_length, &length, sizeof length);
  std::string theirs(length, '\0');
  swap_bytes(mine.data(), mine.size(), theirs.data(), theirs.size());
  return theirs;
}

std::optional<std::string> Link::exchange(const std::string& mine) {
  std::optional<std::string> theirs;
  attempt([&] { theirs = swap_text(mine); });
  return theirs;
}

// Until the peer has confirmed it. With an empty payload that is one round trip.
Duration Link::time_transfer(std::span<std::byte> payload) {
  uint64_t bytes = payload.size();
  const Instant start = Clock::now();
  within_limit(" under load, though it connected. Check for a link that drops packets.", [&] {
    check(tutti_send(&bytes, 1, TUTTI_UINT64, other(), group_, nullptr));
    if (bytes != 0) check(tutti_send(payload.data(), bytes, TUTTI_UINT8, other(), group_, nullptr));
    check(tutti_recv(&bytes, 1, TUTTI_UINT64, other(), group_, nullptr));
  });
  return Clock::now() - start;
}

// The best of several tries, since other work on a host can only make a link seem slower than it is.
Speed Link::lead(std::span<std::byte> buffer) {
  Duration round_trip = Duration::max();
  const Instant start = Clock::now();
  for (int ping = 0; ping < most_pings && (ping <= repeat_count || Clock::now() - start < 2 * long_enough); ++ping)
    round_trip = std::min(round_trip, time_transfer({}));

  size_t bytes = first_bytes;
  Duration best = Duration::max();  // At that size.
  // Twice in a row, so that one delay does not end the growth.
  for (int long_ones = 0; long_ones < 2 && bytes < buffer.size();) {
    const Duration time = time_transfer(buffer.first(bytes));
    long_ones = time >= long_enough + 4 * round_trip ? long_ones + 1 : 0;
    best = long_ones == 0 ? Duration::max() : std::min(best, time);
    if (long_ones == 0) bytes = std::min(2 * bytes, buffer.size());
  }
  for (int repeat = 0; repeat < repeat_count; ++repeat) best = std::min(best, time_transfer(buffer.first(bytes)));

  check(tutti_send(&no_more_transfers, 1, TUTTI_UINT64, other(), group_, nullptr));
  return {static_cast<uint64_t>(round_trip.count() / 2),
          static_cast<uint64_t>(static_cast<double>(bytes) / to_seconds(best))};
}

void Link::follow(std::span<std::byte> buffer) {
  for (uint64_t bytes = 0;;) {
    check(tutti_recv(&bytes, 1, TUTTI_UINT64, other(), group_, nullptr));
    if (bytes > buffer.size()) return;
    if (bytes != 0) check(tutti_recv(buffer.data(), bytes, TUTTI_UINT8, other(), group_, nullptr));
    check(tutti_send(&bytes, 1, TUTTI_UINT64, other(), group_, nullptr));
  }
}

Speed Link::measure(std::span<std::byte> buffer) {
  Speed speed;
  attempt([&] {
    // The peer may still be busy with an earlier round.
    swap_text({});
    if (own_rank_ > peer_rank_) follow(buffer);
    speed = lead(buffer);
    if (own_rank_ < peer_rank_) follow(buffer);
  });
  return speed;
}

void Links::connect(const std::vector<int>& ranks) {
  std::vector<std::jthread> threads;
  for (const int rank : ranks) {
    const auto [entry, is_new] = links_.try_emplace(rank, own_rank_, rank, limit_);
    if (is_new) threads.emplace_back(&Link::connect, &entry->second);
  }
}

std::map<int, std::string> Links::spread(const std::vector<int>& members, const std::string& mine) {
  using Texts = std::map<int, std::string>;
  Texts known = {{own_rank_, mine}}, news = known;
  // On a whole network half as many steps would do. The rest are for detours.
  for (int step = 0; step <= static_cast<int>(std::bit_width(members.size())); ++step) {
    const std::string letter = Writer().put(std::exchange(news, {})).bytes();
    for (const int neighbour : neighbours(members, own_rank_)) {
      const std::optional<std::string> reply = to(neighbour).exchange(letter);
      if (!reply) continue;
      for (const auto& entry : Reader(*reply).get<Texts>()) {
        if (known.insert(entry).second) news.insert(entry);
      }
    }
  }
  return known;
}

std::map<int, std::string> Links::problems() const {
  std::map<int, std::string> found;
  for (const auto& [rank, link] : links_) {
    if (!link.problem().empty()) found[rank] = link.problem();
  }
  return found;
}

}  // namespace tutti::report

#include "floors.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <system_error>

#include "support/doorbell.h"
#include "support/mapping.h"

namespace tutti::bench {
namespace {

template <class Result>
Result or_throw(Result result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), std::string("--floor cannot ") + what);
  return result;
}

void require(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) throw std::runtime_error(tutti_last_error());
}

// The peer may need this core, or have died.
class Patience {
 public:
  void spend(unsigned polls_between_looks) {
    if (++polls_ % polls_between_looks != 0) return;
    sched_yield();
    require(tutti_group_status(tutti_world()));
  }

 private:
  unsigned polls_ = 0;
};

void meet() { require(tutti_barrier(tutti_world(), nullptr)); }

void share_from_rank_0(void* data, size_t bytes) {
  require(tutti_broadcast(data, data, bytes, TUTTI_UINT8, 0, tutti_world(), nullptr));
}

class Floor : public Contender {
 public:
  bool prepare(const Call& call) override {
    bytes_ = std::max(call.in_count, call.out_count) * tutti_type_size(call.type);
    return true;
  }
  void barrier() override { meet(); }

 protected:
  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

// Counters in memory that both ranks map, far enough apart that no prefetcher fetches two together.
class SharedLines {
 public:
  SharedLines() {
    const Descriptor own = create_memory_file("tutti-floor", fixed_bytes);
    std::array<int, 2> place{getpid(), own.get()};
    share_from_rank_0(place.data(), sizeof place);
    const std::string path = "/proc/" + std::to_string(place[0]) + "/fd/" + std::to_string(place[1]);
    const Descriptor shared(or_throw(open(path.c_str(), O_RDWR | O_CLOEXEC), "open rank 0's memory"));
    lines_ = Mapping::shared(shared, 0, fixed_bytes, Mapping::Access::read_write);
    meet();
  }

  // Release: publishes nothing but the number, to the acquire in wait().
  void write(size_t line, uint64_t number) { at(line).store(number, std::memory_order_release); }
  void wait(size_t line, uint64_t number, bool pauses = false) {
    for (Patience patience; at(line).load(std::memory_order_acquire) < number; patience.spend(20'000)) {
      if (pauses) relax_cpu();
    }
  }

 private:
  static constexpr size_t fixed_bytes = 4096;
  static constexpr size_t words_apart = 32;

  std::atomic_ref<uint64_t> at(size_t line) {
    return std::atomic_ref(reinterpret_cast<uint64_t*>(lines_.data())[line * words_apart]);
  }

  Mapping lines_;
};

// One line goes to the other core and back.
class RoundTrip final : public Floor {
 public:
  void run(const Call& call, int /*root*/) override {
    number_ += 2;
    if (call.rank == 0) {
      lines_.write(0, number_ - 1);
      lines_.wait(0, number_);
    } else {
      lines_.wait(0, number_ - 1);
      lines_.write(0, number_);
    }
  }

 private:
  SharedLines lines_;
  uint64_t number_ = 0;
};

// Each rank writes a line and reads the other's. Two lines each take turns, as they must where a line holds data: a
// rank may be one call ahead of its reader.
class LineExchange final : public Floor {
 public:
  explicit LineExchange(bool pauses) : pauses_(pauses) {}

  void run(const Call& call, int /*root*/) override {
    const size_t first_line = ++number_ % 2 * 2;
    lines_.write(first_line + call.rank, number_);
    lines_.wait(first_line + call.next_rank(), number_, pauses_);
  }

 private:
  bool pauses_;
  SharedLines lines_;
  uint64_t number_ = 0;
};

Descriptor connect_on_loopback() {
  int rank = 0;
  require(tutti_group_rank(tutti_world(), &rank));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  Descriptor own(or_throw(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket"));
  if (rank == 0) {
    or_throw(bind(own.get(), generic, length), "bind to loopback");
    or_throw(listen(own.get(), 1), "listen");
    or_throw(getsockname(own.get(), generic, &length), "find its port");
  }
  share_from_rank_0(&address.sin_port, sizeof address.sin_port);
  if (rank != 0) or_throw(connect(own.get(), generic, length), "connect on loopback");
  meet();
  if (rank == 0) own = Descriptor(or_throw(accept4(own.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
  const int on = 1;
  or_throw(setsockopt(own.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "set TCP_NODELAY");
  return own;
}

// Each rank sends and receives, polling one socket. Either the size, or only what the collective must on two ranks.
class BareTcp final : public Floor {
 public:
  BareTcp(const std::byte* from, std::byte* to, bool follows_the_call)
      : from_(from), to_(to), follows_the_call_(follows_the_call) {}

  void run(const Call& call, int root) override {
    const size_t to_send = bytes_from(call.rank, call, root), to_receive = bytes_from(call.next_rank(), call, root);
    size_t sent = 0;
    size_t received = 0;
    for (Patience patience; sent < to_send || received < to_receive; patience.spend(200)) {
      if (sent < to_send) sent += moved(send(socket_.get(), from_ + sent, to_send - sent, MSG_DONTWAIT | MSG_NOSIGNAL));
      if (received < to_receive)
        received += moved(recv(socket_.get(), to_ + received, to_receive - received, MSG_DONTWAIT));
    }
  }

 private:
  size_t bytes_from(int rank, const Call& call, int root) const {
    if (!follows_the_call_) return bytes();
    const Collective& collective = call.collective;
    const bool root_sends = collective.pattern == Pattern::broadcast || collective.pattern == Pattern::scatter;
    if ((collective.rooted() && (rank == root) != root_sends) || (collective.scans() && rank != 0)) return 0;
    return collective.has_blocks() ? bytes() / 2 : bytes();
  }

  static size_t moved(ssize_t result) {
    if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
    return or_throw(result, "use its socket");
  }

  const std::byte* from_;
  std::byte* to_;
  bool follows_the_call_;
  Descriptor socket_ = connect_on_loopback();
};

class PlainCopy final : public Floor {
 public:
  PlainCopy(const std::byte* from, std::byte* to) : from_(from), to_(to) {}
  void run(const Call& /*call*/, int /*root*/) override { std::memcpy(to_, from_, bytes()); }

 private:
  const std::byte* from_;
  std::byte* to_;
};

}  // namespace

std::vector<Yardstick> make_floors(const std::byte* from, std::byte* to) {
  std::vector<Yardstick> floors;
  floors.push_back({"line_exchange", std::make_unique<LineExchange>(false)});
  floors.push_back({"paused_exchange", std::make_unique<LineExchange>(true)});
  floors.push_back({hand_over, std::make_unique<RoundTrip>()});
  floors.push_back({"memcpy", std::make_unique<PlainCopy>(from, to)});
  floors.push_back({"tcp_exchange", std::make_unique<BareTcp>(from, to, false)});
  floors.push_back({"tcp_call", std::make_unique<BareTcp>(from, to, true)});
  return floors;
}

}  // namespace tutti::bench

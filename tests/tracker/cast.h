// Those who take part in the tracker's tests: trackers, workers as threads, and sockets that misbehave. All stay on
// loopback, and on ports that the test holds.
#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <tutti/tutti_tracker.h>

#include <filesystem>
#include <future>
#include <thread>

#include "bootstrap/tracker_dial.h"
#include "bootstrap/tracker_wire.h"
#include "peers/sockets.h"
#include "runtime/job.h"

namespace tutti::test {

using Texts = std::vector<std::string>;

inline std::vector<const char*> pointers_to(const Texts& texts) {
  std::vector<const char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].c_str();
  return pointers;
}

inline tutti_tracker_config_t on_loopback(int size, tutti_tracker_until_t until = TUTTI_TRACKER_UNTIL_FINALIZE) {
  tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
  config.host = "127.0.0.1";
  config.size = size;
  config.until = until;
  return config;
}

struct TestTracker {
  tutti_tracker_t handle = nullptr;
  std::string address;

  explicit TestTracker(const tutti_tracker_config_t& config) {
    const char* text = "";
    EXPECT_OK(tutti_tracker_create(&config, &handle));
    EXPECT_OK(tutti_tracker_address(handle, &text));
    address = text;
  }
  TestTracker(const TestTracker&) = delete;
  ~TestTracker() { tutti_tracker_destroy(handle); }

  std::string setting() const { return "TUTTI_TRACKER=" + address; }
  tutti_result_t wait() const {
    int done = 0;
    const tutti_result_t result = tutti_tracker_wait(handle, 60, &done);
    EXPECT_EQ(done, 1);
    return result;
  }
};

struct Ending {
  tutti_result_t result = TUTTI_SUCCESS;
  std::string sentence;
  int rank = TUTTI_NO_RANK;
};
using Worker = std::future<Ending>;

struct Part {
  Texts settings;
  int rank = TUTTI_NO_RANK;
  int size = 0;
  tutti_bootstrap_t bootstrap = TUTTI_BOOTSTRAP_TRACKER;
};

// Init, a sum that needs every rank, and finalize.
inline Ending play(Part part) {
  part.settings.insert(part.settings.begin(), {"TUTTI_PLUGIN_PATH=" MODULE_FOLDER, "TUTTI_SOCKET_IFNAME=lo"});
  const std::vector<const char*> settings = pointers_to(part.settings);
  const tutti_config_t config{sizeof config, part.bootstrap, "tracker test", part.rank, part.size, settings.data()};
  tutti_context_t context = nullptr;
  if (const tutti_result_t result = tutti_context_create(&config, &context)) return {result, tutti_last_error()};
  int rank = 0, size = 0, sum = 0;
  EXPECT_OK(tutti_context_set_current(context));
  EXPECT_OK(tutti_group_rank(tutti_world(), &rank));
  EXPECT_OK(tutti_group_size(tutti_world(), &size));
  EXPECT_OK(tutti_all_reduce(&rank, &sum, 1, TUTTI_INT32, TUTTI_SUM, tutti_world(), nullptr));
  EXPECT_EQ(sum, size * (size - 1) / 2);
  EXPECT_OK(tutti_context_destroy(context));
  return {.rank = rank};
}

inline Worker start(const Part& part) { return std::async(std::launch::async, play, part); }

inline int rank_of(const Ending& ending) {
  EXPECT_EQ(ending.result, TUTTI_SUCCESS) << ending.sentence;
  return ending.rank;
}

inline void expect_failure(const Ending& ending, tutti_result_t code, const Texts& texts) {
  EXPECT_EQ(ending.result, code) << ending.sentence;
  for (const std::string& text : texts) EXPECT_NE(ending.sentence.find(text), std::string::npos) << ending.sentence;
}

inline void expect_pair_to_meet(const Texts& settings) {
  Worker second = start({settings, 1, 2});
  EXPECT_EQ(rank_of(play({settings, 0, 2})), 0);
  EXPECT_EQ(rank_of(second.get()), 1);
}

inline void wait_for_socket(const Descriptor& socket, short events) {
  pollfd event{socket.get(), events, 0};
  ASSERT_EQ(poll(&event, 1, 60'000), 1);
}

// Joins, and then does only what the test tells it. Where it goes out of scope, it has died.
class Puppet {
 public:
  Puppet(const std::string& address, int rank, const char* secret = "")
      : connection_(
            tracker::dial({parse_endpoints(address), tracker::make_key(secret)}, 60s, [](Duration) {}).connection) {
    say(tracker::join_message({.rank = rank, .pid = 77, .host = "stage"}));
  }
  void say(const std::string& body) {
    connection_->queue({.body = body});
    connection_->flush();
  }
  std::string hear() {
    for (;; wait_for_socket(connection_->socket(), POLLIN)) {
      if (const std::optional<Message> message = connection_->receive()) return message->body;
    }
  }

 private:
  std::unique_ptr<Connection> connection_;
};

inline Descriptor stranger(const std::string& address, std::string_view bytes) {
  Descriptor socket = dial_tcp(resolve(parse_endpoints(address)[0])[0]);
  wait_for_socket(socket, POLLOUT);
  send_with(socket, bytes, -1);
  return socket;
}

// Consecutive ports, bound but not listening: they refuse connections, and a tracker can still take them.
struct HeldPorts {
  std::vector<Descriptor> sockets;
  int first = 0;

  explicit HeldPorts(size_t count) {
    while (sockets.size() < count) {
      Descriptor socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
      const auto port = static_cast<uint16_t>(sockets.empty() ? 0 : first + sockets.size());
      const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
      if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
        sockets.clear();
        continue;
      }
      const int on = 1;
      setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      if (sockets.empty()) first = local_address_of(socket).port;
      sockets.push_back(std::move(socket));
    }
  }
  std::string address(int index = 0) const { return "127.0.0.1:" + std::to_string(first + index); }
};

inline ptrdiff_t open_descriptors_and_threads() {
  using Folder = std::filesystem::directory_iterator;
  return std::distance(Folder("/proc/self/fd"), Folder()) + std::distance(Folder("/proc/self/task"), Folder());
}

template <typename Condition>
bool eventually(Condition holds) {
  for (Stopwatch waited; waited.lap() < 20s; std::this_thread::sleep_for(1ms)) {
    if (holds()) return true;
  }
  return false;
}

}  // namespace tutti::test

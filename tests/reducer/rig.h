// Real `tutti reducer` processes on loopback, and the leaders of a rail, all driven by the test's thread.
#pragma once

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <thread>

#include "kernels/reference.h"
#include "link/in_network/reducer_link.h"
#include "peers/endpoints.h"
#include "peers/sockets.h"
#include "runtime/job.h"

namespace tutti::test {

using reference::Bytes;

template <typename Condition>
bool eventually(Condition holds, Duration limit = 20s) {
  for (const Instant end = Clock::now() + limit; Clock::now() < end; std::this_thread::sleep_for(20us)) {
    if (holds()) return true;
  }
  return false;
}

class Reducer {
 public:
  // `before` is shell text that precedes the command.
  explicit Reducer(const std::string& options = "", const std::string& before = "export TUTTI_SECRET=sesame") {
    const std::string command = fmt::format("{}; exec '{}' reducer --listen 127.0.0.1 {} >{} 2>&1", before,
                                            TUTTI_PROGRAM, options, log_.path());
    const std::array<const char*, 4> words{"sh", "-c", command.c_str(), nullptr};
    if (posix_spawn(&pid_, "/bin/sh", nullptr, nullptr, const_cast<char**>(words.data()), environ) != 0)
      throw std::runtime_error("cannot start a shell");
    EXPECT_TRUE(eventually([&] { return output().ends_with('\n'); }));
    const std::string line = output();
    if (line.starts_with("TUTTI_REDUCERS=")) address = line.substr(15, line.find('\n') - 15);
  }
  ~Reducer() {
    if (pid_ == 0) return;
    EXPECT_EQ(end(SIGTERM), 0) << output();
  }

  // Returns the wait status.
  int end(int signal_number) {
    signal(signal_number);
    int status = -1;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }
  void signal(int number) const { kill(pid_, number); }
  std::string output() const { return log_.read(); }
  long descriptors() const {
    return std::distance(std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid_)), {});
  }

  std::string address;

 private:
  TemporaryFile log_;
  pid_t pid_ = 0;
};

// A connection that is no leader's link.
inline Descriptor visit(const std::string& address, std::string_view bytes = {}) {
  Descriptor socket = dial_tcp(resolve(parse_endpoints(address).front()).front());
  pollfd connected{socket.get(), POLLOUT};
  EXPECT_EQ(poll(&connected, 1, 20'000), 1);
  if (!bytes.empty()) send_with(socket, bytes, -1);
  return socket;
}

// What comes until the other end closes, or until that much has come.
inline std::string hear(const Descriptor& socket, size_t most_bytes = SIZE_MAX) {
  std::string bytes;
  EXPECT_TRUE(eventually([&] {
    char letter = 0;
    ssize_t count = 1;
    while (bytes.size() < most_bytes && (count = read(socket.get(), &letter, 1)) == 1) bytes += letter;
    return count >= 0 || errno != EAGAIN;
  }));
  return bytes;
}

// Leader p stands for p + 1 ranks.
struct Leaders {
  Leaders(int count, ReducerAccess access) {
    for (int place = 0; place < count; ++place) {
      access.own_name = fmt::format("leader {}", place);
      links.push_back(make_reducer_link(access));
      handles.push_back(links.back()->handle());
      terms.push_back(static_cast<uint32_t>(place) + 1);
      total_terms += terms.back();
    }
  }
  Leaders(int count, const std::string& addresses) : Leaders(count, {addresses, "sesame"}) { join(); }

  bool try_to_join(int place) { return links[place]->join({handles, place, terms[place], total_terms}); }
  void join() {
    EXPECT_TRUE(eventually([&] {
      bool all = true;
      for (int place = 0; place < std::ssize(links); ++place) all &= try_to_join(place);
      return all;
    }));
  }

  // Sends the data, and receives the result in its place.
  void post(int place, Bytes& data, tutti_type_t type = TUTTI_FLOAT32, tutti_op_t op = TUTTI_SUM) {
    Link& link = *links[place];
    auto* bytes = reinterpret_cast<std::byte*>(data.data());
    const Signature signature{.type = static_cast<uint8_t>(type), .op = static_cast<uint8_t>(op)};
    transfers.push_back({&link, link.sends.issued++, signature, bytes, nullptr, data.size(), {}, nullptr, 0, true});
    transfers.push_back({&link, link.receives.issued++, signature, nullptr, bytes, data.size()});
  }

  // Posts random data for all leaders.
  void post_all(size_t count, tutti_type_t type = TUTTI_FLOAT32, tutti_op_t op = TUTTI_SUM) {
    Message& message = messages.emplace_back(Message{type, count});
    std::vector<const void*> inputs;
    for (int place = 0; place < std::ssize(links); ++place) {
      Bytes& data = message.buffers.emplace_back(reference::random_elements(type, count, random));
      inputs.push_back(data.data());
      post(place, data, type, op);
    }
    message.expected = reference::reduce(type, op, inputs, count, terms, total_terms);
  }

  // Drives the chosen transfers. Returns whether they are done within the limit.
  bool drive(const std::function<bool(const Transfer&)>& is_chosen = {}, Duration limit = 20s) {
    const auto sweep = [&] {
      bool all = true;
      for (Transfer& transfer : transfers) {
        if (transfer.done || (is_chosen && !is_chosen(transfer))) continue;
        while (advance(transfer) == Progress::some) continue;
        all &= transfer.done;
      }
      return all;
    };
    return eventually(sweep, limit);
  }

  void finish_and_check() {
    ASSERT_TRUE(drive());
    for (const Message& message : messages) {
      for (const Bytes& result : message.buffers)
        EXPECT_EQ(reference::difference(message.type, result.data(), message.expected.data(), message.count), "");
    }
    transfers.clear();
    messages.clear();
  }

  void expect_to_work() {
    post_all(3001);
    finish_and_check();
  }

  struct Message {
    tutti_type_t type;
    size_t count;
    std::deque<Bytes> buffers;
    Bytes expected;
  };
  std::vector<std::unique_ptr<ReductionLink>> links;
  std::vector<std::string> handles;
  std::vector<uint32_t> terms;
  uint32_t total_terms = 0;
  std::vector<Transfer> transfers;
  std::deque<Message> messages;
  std::mt19937_64 random{1};
};

inline void expect_failure(const std::function<void()>& work, tutti_result_t code,
                           const std::vector<std::string>& texts) {
  try {
    work();
    ADD_FAILURE() << "nothing failed";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    for (const std::string& text : texts) EXPECT_THAT(error.what(), testing::HasSubstr(text));
  }
}

}  // namespace tutti::test

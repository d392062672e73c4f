// A tracker: the TCP server at which ranks meet without MPI. Its thread owns the sockets, and closes them when the
// work is done. Strangers cost a bounded number of sockets and delay nobody. Any thread may call.
//
// After any failure but a timeout it stays up to 30 s, or 5 s within rank 0, to tell the workers that come late. A
// worker whose host falls silent during init is noticed within 90 s. A member whose connection is reset has 10 s to
// make another. The tracker's work grows with the square of the number of workers.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "bootstrap/tracker_meeting.h"
#include "peers/endpoints.h"
#include "support/clock.h"
#include "support/settings.h"

namespace tutti::tracker {

struct Charter {
  std::string host;  // As for open_post.
  Ports ports;
  Rules rules;
  std::string secret;    // Empty: beyond loopback the user's key.
  std::string job;       // As for make_key.
  Duration timeout{};    // For all workers to join. 0: none.
  int replacements = 0;  // How many a launcher may start.
  // With this, the tracker's thread tells of what it outlives, and `wait` does not: members that vanish or give up,
  // unless fewer newcomers have joined by the end, and where it serves one init after another, their failures.
  std::function<void(const Error&)> on_setback;
};

// With the ports and the secret that the settings give. Throws where they have a bad value.
Charter charter_from(const Settings& settings);

struct Outcome;

class Tracker {
 public:
  Tracker(Charter charter, const Settings& settings);
  // Stops the thread and waits for it, unless it was detached.
  ~Tracker();
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;

  const std::string& address() const { return address_; }
  // Whether the work is done. Throws the job's first failure.
  bool wait(Duration limit) const;
  // Unlike `wait`, it lets a failed job tell the workers that come late.
  void wait_for_thread(Duration limit) const;
  // Fails the inits that wait.
  void stop() const;
  void detach() { thread_.detach(); }

 private:
  std::string address_;
  std::shared_ptr<Outcome> outcome_;
  std::jthread thread_;
};

}  // namespace tutti::tracker

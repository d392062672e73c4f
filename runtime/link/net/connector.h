// Keeps one multiplexer connected: makes its first connection, replaces one to another host that fails, and sees that
// what was sent gets acknowledged while the program is elsewhere. Callers hold the transport's lock.
//
// Each attempt has a generation. Either end begins the next by closing its connection and sending a new handle, with
// how many messages it has, and the other follows. A plugin that reviews its connections knows when one is stuck, and
// which adapter to take next. For any other, the connector finds out.
//
// Both ends close the old connection before they exchange their counts, so the counts are final. While anything is
// unacknowledged or a rail is missing, the control thread looks four times a second: it has the plugin review the
// connection, and asks the peer's control thread if nothing has moved. A rail that fails or returns causes a
// replacement. So does a failed call whose data is stuck behind a paused peer, which lets other groups go on.
//
// If a first connection is refused, a warning gives the plugin's reason after 1 s.
#pragma once

#include <set>

#include "link/net/detours.h"
#include "link/net/multiplexer.h"
#include "link/net/stall_watch.h"
#include "link/question.h"
#include "support/system_files.h"

namespace tutti::net {

class Connector {
 public:
  struct Surroundings {
    const Plugin& plugin;
    Control& control;
    const Roster& roster;
    const Log& log;
    BufferPool slice_buffers{most_slice_bytes};
    const bool has_rdma = has_rdma_hardware();
    // Hosts whose link has had its warning.
    std::set<int> warned_of_damage;
    std::set<int> warned_of_failure;
    std::set<int> warned_of_attempts;
  };

  Connector(Surroundings& around, int world_rank, bool is_for_gpu);

  Multiplexer& multiplexer() { return multiplexer_; }
  const std::vector<Traffic>& read_traffic();
  void hear_handle(Reader& body);
  void hear_question(Reader& body);
  void hear_answer(Reader& body);

  // These two run on the control thread, in this order. The first may begin to replace the connection, and the second
  // returns when to run them again at the latest.
  void notice_changes(const std::vector<int>& devices, Instant now);
  Instant advance(const std::vector<int>& devices, Instant now);
  bool is_setting_up() const {
    return phase_ == Phase::fencing || phase_ == Phase::connecting || half_open_ != nullptr;
  }
  // False while the plugin still closes a half-open connection.
  bool close_half_open();

  // For a rank that leaves: whether the peer has all that was sent, or will never have it.
  bool has_delivered();
  // Its last acknowledgement might be lost with the connection.
  void say_farewell();

 private:
  enum class Phase : uint8_t { fencing, connecting, connected, given_up };

  struct Offer {
    uint32_t generation = 0;
    Circuit::Number arrived = 0;
    bool follows_damage = false;
    Way way;
    std::string handle;

    static auto fields(auto& self) {
      return std::tie(self.generation, self.arrived, self.follows_damage, self.way, self.handle);
    }
  };

  bool has_its_offer() const { return its_offer_ && its_offer_->generation == generation_; }
  bool has_ever_connected() const { return connections_made_ != 0; }
  void review(Instant now);
  std::string own_end() const;
  bool move_on();
  void note_progress();
  void warn_of_failure(const std::string& from, const std::string& to);
  void retry(const Error& reason, Instant now);
  void begin_generation();
  void set_up(const std::vector<int>& devices, Instant now);
  void settle_way();
  void check_time_of_attempt();
  void note_failed_attempt(const Error& error, Instant now);
  std::string describe_link() const;
  void listen(const std::vector<int>& devices, const Descriptor& control_socket);
  void note_connected(const std::vector<int>& devices);
  void report_problem(const Error& problem);
  void ask_for(Circuit::Number number, uint64_t question);
  void answer(Instant now);
  Instant time_to_return() const;
  Instant look_after(Instant now);

  Surroundings& around_;
  const int world_rank_;
  const bool is_for_gpu_;
  const Circuit::Care care_;
  const bool can_review_;
  const bool supervises_;  // It looks for stalls, and chooses the way.
  Multiplexer multiplexer_;
  StallWatch stall_watch_;
  Detours detours_;
  bool has_sought_detours_ = false;
  PeerTraffic traffic_{world_rank_, is_for_gpu_};
  uint32_t connections_made_ = 0;
  int device_ = 0;  // The first of the latest connection.

  Phase phase_ = Phase::connecting;
  uint32_t generation_ = 0;
  tutti_net_connection_t* half_open_ = nullptr;
  std::optional<std::string> unsent_handle_;
  std::optional<Offer> its_offer_;
  std::optional<Error> problem_;  // Kept until there is memory to tell of it.
  std::string local_ip_;
  int control_repairs_ = 0;

  // The time spent on attempts since a message last got through.
  Duration futile_time_{};
  uint64_t progress_at_last_loss_ = 0;
  uint64_t progress_at_connection_ = 0;
  Stopwatch attempt_;
  int attempts_timed_out_ = 0;
  Duration silent_time_{};  // Of those attempts, which is not in futile_time_.
  Instant retry_at_{};
  Instant connected_at_{};
  bool has_seen_damage_ = false;

  bool is_review_wanted_ = false;
  Instant next_review_{};
  Instant next_look_{};
  Instant next_question_{};
  Duration pause_between_questions_{};
  uint64_t open_question_ = 0;     // The peer's, for its stall watch.
  Circuit::Number asked_for_ = 0;  // By the peer,
  Instant answer_until_{};         // and for how long its messages are then taken off the connection.
};

}  // namespace tutti::net

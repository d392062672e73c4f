// The connecting side of a handshake. It dials every rail at once, and keeps those on which the peer has proved itself
// soon after the first.
#pragma once

#include <span>

#include "endpoint.h"

namespace tutti::tcp {

class Dialer {
 public:
  // `locals` are those of the own handle, in its order.
  Dialer(Endpoint& endpoint, std::span<Endpoint::Local* const> locals, const Handle& own, const Handle& peer,
         std::string peer_name);

  // Repeated until it gives the streams. Throws the cause where no rail works.
  std::optional<Bundle> advance();

 private:
  struct Dial {
    Descriptor socket;
    size_t hello_bytes = 0;
    Answer answer{};
    size_t answer_bytes = 0;
    int drops = 0;
  };

  struct Attempt {
    Rail* rail;
    Address remote;
    bool is_known_to_reach;
    std::vector<Dial> dials;
    Clock::time_point restart_at;
    std::string problem;
    bool is_pausing = false;
    bool is_proven = false;

    bool has_reached() const { return dials.front().hello_bytes != 0; }
  };

  void advance(Attempt& attempt, Clock::time_point now);
  // True once the stream is proven.
  bool advance(Dial& dial, const Attempt& attempt) const;
  void throw_if_hopeless(Clock::time_point now) const;
  static Clock::duration patience_with(const Attempt& attempt, Clock::time_point now);
  std::vector<Rail*> fit_rails(Clock::time_point now) const;
  Bundle choose(Clock::time_point now);

  Endpoint& endpoint_;
  std::string peer_name_;
  Hello hello_;
  Token own_token_;
  std::vector<Attempt> attempts_;
  Clock::time_point begun_at_ = Clock::now();
  std::optional<Clock::time_point> first_proof_at_;
};

}  // namespace tutti::tcp

// The review of net.h: tells when a connection is better replaced, because one of its rails has fallen silent, a spare
// one answers or descriptors have run out. The next handshake then takes the rails that work.
#pragma once

#include "endpoint.h"
#include "stream.h"

namespace tutti::tcp {

class RailWatch {
 public:
  RailWatch(Endpoint& endpoint, const Bundle& bundle, std::string peer);

  // Throws the reason to replace the connection. False where it wants to look again.
  bool review(std::span<const Stream> streams);
  // The runtime has given the connection up.
  void note_end(std::span<const Stream> streams);

 private:
  struct Watched {
    Rail* rail;
    int64_t delivered_bytes = 0;
    std::optional<Clock::time_point> stuck_since;
  };

  bool has_fallen_silent(Watched& watched, const OutputState& state, Clock::time_point now) const;
  void note_survival(Clock::time_point now);
  void look_at_spares(Clock::time_point now);
  [[noreturn]] void replace(const std::string& reason);

  Endpoint& endpoint_;
  std::vector<Watched> watched_;  // For each stream.
  bool has_fallback_;
  std::vector<SpareRail> spares_;
  std::string peer_;
  size_t rails_;
  Inquiry* inquiry_;  // Until it has been told whether the connection lasts.
  Clock::time_point made_at_ = Clock::now();
};

}  // namespace tutti::tcp

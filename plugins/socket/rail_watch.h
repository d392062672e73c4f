// The review of net.h: tells when a connection is better replaced, because one of its rails has fallen silent or a
// spare one answers. The next handshake then takes the rails that work.
#pragma once

#include "rail.h"
#include "stream.h"

namespace tutti::tcp {

class RailWatch {
 public:
  RailWatch(const Bundle& bundle, std::string peer);

  // Throws the reason to replace the connection. False where it wants to look again.
  bool review(std::span<const Stream> streams);

 private:
  struct Watched {
    Rail* rail;
    int64_t delivered_bytes = 0;
    std::optional<Clock::time_point> stuck_since;
  };

  bool has_fallen_silent(Watched& watched, const OutputState& state, Clock::time_point now) const;

  std::vector<Watched> watched_;  // For each stream.
  bool has_fallback_;
  std::vector<SpareRail> spares_;
  std::string peer_;
};

}  // namespace tutti::tcp

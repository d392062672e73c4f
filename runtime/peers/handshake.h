// Two ends prove to each other that they know the job's secret, without sending it. Pure: bytes in, bytes out.
//
//   dialer:   Hello{magic, from, to, nonce}
//   acceptor: nonce, proof over both nonces and both ranks
//   dialer:   proof over the same
//
// The magic says whether what follows is encrypted. The dialer chooses, and both proofs cover its choice.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "support/cipher.h"

namespace tutti {

class Handshake {
 public:
  static Handshake as_dialer(const Secret& secret, int own_rank, int peer_rank, bool encrypts = false);
  static Handshake as_acceptor(const Secret& secret, int own_rank, int world_size);

  // What the dialer sends first.
  std::string hello() const;
  // How many bytes `advance` needs next; 0 once the peer is proven.
  size_t wanted_bytes() const;
  // Returns the bytes to send. Throws where the other end is not the rank that it should be.
  std::string advance(std::string_view received);
  bool is_dialer() const { return is_dialer_; }
  int peer_rank() const { return is_dialer_ ? acceptor_rank_ : dialer_rank_; }
  // Once the peer is proven.
  bool encrypts() const { return encrypts_; }
  Cipher cipher() const;

 private:
  enum class Awaiting { hello, challenge, answer, nothing };

  Handshake() = default;
  Proof proof_of(std::string_view role) const;

  Secret secret_{};
  bool is_dialer_ = false;
  bool encrypts_ = false;
  Awaiting awaiting_ = Awaiting::hello;
  int world_size_ = 0;
  int dialer_rank_ = -1;
  int acceptor_rank_ = -1;
  Nonce dialer_nonce_{};
  Nonce acceptor_nonce_{};
};

}  // namespace tutti

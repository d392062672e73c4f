// Hands a secret to another process over a channel that others can read: X25519 and XSalsa20-Poly1305, with key pairs
// that serve once. It does not prove who is at the other end.
#pragma once

#include "support/secret.h"

namespace tutti {

using PublicKey = std::array<uint8_t, 32>;

struct SealedSecret {
  PublicKey sender;
  std::array<uint8_t, sizeof(Secret) + 16> box;
};

class KeyPair {
 public:
  KeyPair();

  const PublicKey& public_key() const { return public_key_; }
  // Both throw where the other end's bytes are garbled.
  static SealedSecret seal(const Secret& secret, const PublicKey& receiver);
  Secret unseal(const SealedSecret& sealed) const;

 private:
  PublicKey public_key_{};
  Secret private_key_{};
};

}  // namespace tutti

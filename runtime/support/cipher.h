// Encrypts and signs the messages of one connection, in both directions, by libsodium's secret stream
// (XChaCha20-Poly1305). A message decrypts only unchanged, once, and in its place. Nothing allocates.
#pragma once

#include <sodium/crypto_secretstream_xchacha20poly1305.h>

#include <cstddef>
#include <string_view>

#include "support/secret.h"

namespace tutti {

class Cipher {
 public:
  // By which a message grows.
  static constexpr size_t overhead_bytes = crypto_secretstream_xchacha20poly1305_ABYTES;

  // `opening` is the same at both ends, and holds a fresh nonce of each. They differ in `is_dialer`.
  Cipher(const Secret& secret, std::string_view opening, bool is_dialer);

  // `bytes` are those of the plain text. `context` is signed but not sent. Buffers do not overlap.
  void encrypt(const void* plain, size_t bytes, std::byte* out, uint64_t context = 0);
  // False for a message that was changed, and `out` is then untouched.
  [[nodiscard]] bool decrypt(const std::byte* encrypted, size_t bytes, void* out, uint64_t context = 0);

 private:
  crypto_secretstream_xchacha20poly1305_state outgoing_;
  crypto_secretstream_xchacha20poly1305_state incoming_;
};

}  // namespace tutti

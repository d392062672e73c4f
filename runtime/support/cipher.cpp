#include "support/cipher.h"

#include <sodium/core.h>

#include "support/wire.h"

namespace tutti {
namespace {

// The stream's header is derived like its key, which serves once. init_push would draw it from libsodium's generator,
// which aborts the process when it fails, and init_pull makes the same state.
crypto_secretstream_xchacha20poly1305_state start_secret_stream(const Secret& secret, std::string_view opening,
                                                                bool is_from_dialer) {
  const auto derive = [&](std::string_view purpose) {
    return prove(secret, Writer().put_text(purpose).put(is_from_dialer).put_text(opening).bytes());
  };
  static_assert(sizeof(Proof) == crypto_secretstream_xchacha20poly1305_KEYBYTES &&
                sizeof(Proof) >= crypto_secretstream_xchacha20poly1305_HEADERBYTES);
  crypto_secretstream_xchacha20poly1305_state state;
  crypto_secretstream_xchacha20poly1305_init_pull(&state, derive("stream header").data(), derive("stream key").data());
  return state;
}

}  // namespace

Cipher::Cipher(const Secret& secret, std::string_view opening, bool is_dialer)
    : outgoing_(start_secret_stream(secret, opening, is_dialer)),
      incoming_(start_secret_stream(secret, opening, !is_dialer)) {
  // It chooses the code for this CPU's vector units.
  if (sodium_init() < 0) fail(TUTTI_ERROR_SYSTEM, "Cannot start libsodium.");
}

void Cipher::encrypt(const void* plain, size_t bytes, std::byte* out, uint64_t context) {
  crypto_secretstream_xchacha20poly1305_push(&outgoing_, reinterpret_cast<unsigned char*>(out), nullptr,
                                             static_cast<const unsigned char*>(plain), bytes,
                                             reinterpret_cast<const unsigned char*>(&context), sizeof context,
                                             crypto_secretstream_xchacha20poly1305_TAG_MESSAGE);
}

bool Cipher::decrypt(const std::byte* encrypted, size_t bytes, void* out, uint64_t context) {
  return crypto_secretstream_xchacha20poly1305_pull(
             &incoming_, static_cast<unsigned char*>(out), nullptr, nullptr,
             reinterpret_cast<const unsigned char*>(encrypted), bytes + overhead_bytes,
             reinterpret_cast<const unsigned char*>(&context), sizeof context) == 0;
}

}  // namespace tutti

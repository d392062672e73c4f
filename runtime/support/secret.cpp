#include "support/secret.h"

#include <fmt/format.h>
#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/crypto_shorthash.h>
#include <sodium/crypto_verify_32.h>
#include <unistd.h>

#include "support/error.h"

namespace tutti {
namespace {

const unsigned char* as_unsigned(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

// Not libsodium's generator, which aborts the process when it fails.
void fill_random(void* out, size_t bytes) {
  if (getentropy(out, bytes) != 0) fail_system("get random bytes");
}

std::string to_hex(const Secret& secret) { return fmt::format("{:02x}", fmt::join(secret, "")); }

Proof prove(const Secret& secret, std::string_view statement) {
  Proof proof;
  crypto_auth_hmacsha256(proof.data(), as_unsigned(statement), statement.size(), secret.data());
  return proof;
}

bool same_proof(const Proof& first, const Proof& second) { return crypto_verify_32(first.data(), second.data()) == 0; }

uint64_t digest(std::string_view bytes) {
  static constexpr std::array<unsigned char, crypto_shorthash_KEYBYTES> key{};
  uint64_t value = 0;
  crypto_shorthash(reinterpret_cast<unsigned char*>(&value), as_unsigned(bytes), bytes.size(), key.data());
  return value;
}

}  // namespace tutti

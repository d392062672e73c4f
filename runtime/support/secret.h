// Random numbers, digests, and proofs of knowing the job's secret.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

using Secret = std::array<uint8_t, 32>;
using Nonce = std::array<uint8_t, 16>;
using Proof = std::array<uint8_t, 32>;

void fill_random(void* out, size_t bytes);

template <typename T>
T random_value() {
  T value;
  fill_random(&value, sizeof value);
  return value;
}

// As a value for TUTTI_SECRET.
std::string to_hex(const Secret& secret);

// HMAC-SHA-256.
Proof prove(const Secret& secret, std::string_view statement);
// Takes the same time wherever the proofs differ.
bool same_proof(const Proof& first, const Proof& second);

// The same on every rank and in every build.
uint64_t digest(std::string_view bytes);

}  // namespace tutti

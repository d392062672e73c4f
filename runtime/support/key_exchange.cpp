#include "support/key_exchange.h"

#include <sodium/crypto_box.h>

#include "support/error.h"

namespace tutti {
namespace {

// A sender's key pair seals one box, so the nonce need not vary.
constexpr std::array<uint8_t, crypto_box_NONCEBYTES> box_nonce{};
static_assert(sizeof SealedSecret::box == sizeof(Secret) + crypto_box_MACBYTES);

void check_box(int status) {
  if (status != 0) fail(TUTTI_ERROR_NETWORK, "The key exchange got a garbled message. Check the network.");
}

}  // namespace

// From a seed, like crypto_box_seal but without libsodium's generator, which aborts the process when it fails.
KeyPair::KeyPair() { crypto_box_seed_keypair(public_key_.data(), private_key_.data(), random_value<Secret>().data()); }

SealedSecret KeyPair::seal(const Secret& secret, const PublicKey& receiver) {
  const KeyPair sender;
  SealedSecret sealed{sender.public_key_, {}};
  check_box(crypto_box_easy(sealed.box.data(), secret.data(), secret.size(), box_nonce.data(), receiver.data(),
                            sender.private_key_.data()));
  return sealed;
}

Secret KeyPair::unseal(const SealedSecret& sealed) const {
  Secret secret{};
  check_box(crypto_box_open_easy(secret.data(), sealed.box.data(), sealed.box.size(), box_nonce.data(),
                                 sealed.sender.data(), private_key_.data()));
  return secret;
}

}  // namespace tutti

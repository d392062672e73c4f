#include "link/in_network/reducer_wire.h"

#include <sodium/crypto_sign_ed25519.h>

#include <algorithm>

#include "support/wire.h"

namespace tutti::reducer {
namespace {

std::string statement_of(const Join& join, const Challenge& challenge) {
  return Writer().put_text("leader").put(challenge).put(join.seat).put(join.encrypts).put(join.rail).bytes();
}

const unsigned char* octets_of(const std::string& bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

bool is_possible(const Seat& seat) {
  return seat.place < seat.leaders && seat.leaders <= seat.total_terms && seat.own_terms > 0 &&
         seat.own_terms <= seat.total_terms && seat.total_terms <= most_terms;
}

}  // namespace

Secret key_of(std::string_view secret) {
  return prove(Secret{}, Writer().put_text("reducer").put_text(secret).bytes());
}

Join make_join(const Seat& seat, const Secret& key, const Secret& rail_key, const Challenge& challenge, bool encrypts) {
  Join join{.seat = seat, .encrypts = encrypts ? 1U : 0U};
  std::array<uint8_t, crypto_sign_ed25519_SECRETKEYBYTES> signing_key{};
  crypto_sign_ed25519_seed_keypair(join.rail.data(), signing_key.data(), rail_key.data());
  const std::string statement = statement_of(join, challenge);
  crypto_sign_ed25519_detached(join.rail_signature.data(), nullptr, octets_of(statement), statement.size(),
                               signing_key.data());
  join.proof = prove(key, statement);
  return join;
}

Secret check_join(const Join& join, std::span<const Secret> keys, const Challenge& challenge) {
  const std::string statement = statement_of(join, challenge);
  const auto key = std::find_if(keys.begin(), keys.end(),
                                [&](const Secret& known) { return same_proof(prove(known, statement), join.proof); });
  if (key == keys.end()) {
    fail(TUTTI_ERROR_SETTING,
         "it refuses this job's secret. Give it the same TUTTI_SECRET as the job, or add that to its --secret-file. "
         "Where neither has one, their hosts need the same ~/.tutti/key.");
  }
  if (crypto_sign_ed25519_verify_detached(join.rail_signature.data(), octets_of(statement), statement.size(),
                                          join.rail.data()) != 0) {
    fail(TUTTI_ERROR_NETWORK, "it refuses a leader that does not hold the rail's secret.");
  }
  if (!is_possible(join.seat)) {
    fail(TUTTI_ERROR_NETWORK, "there is no place {} among {} leaders, with {} of {} terms.", join.seat.place,
         join.seat.leaders, join.seat.own_terms, join.seat.total_terms);
  }
  return *key;
}

Proof welcome_proof(const Secret& key, const Challenge& challenge) {
  return prove(key, Writer().put_text("reducer").put(challenge).bytes());
}

Cipher cipher_for(const Secret& key, const Challenge& challenge, bool is_leader) {
  return {key, Writer().put(challenge).bytes(), is_leader};
}

std::string make_note(FrameKind kind, std::string_view body) {
  return Writer().put(FrameHeader{kind, static_cast<uint32_t>(body.size())}).bytes() + std::string(body);
}

std::string failure_note(const Error& error) {
  Writer writer;
  put_error(writer, error);
  return make_note(FrameKind::failure, writer.bytes());
}

}  // namespace tutti::reducer

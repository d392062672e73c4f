#include "peers/handshake.h"

#include "support/wire.h"

namespace tutti {
namespace {

constexpr uint32_t magic = 0x74757400 + protocol_version;
constexpr uint32_t encrypting_magic = 0x656e6300 + protocol_version;

struct Hello {
  uint32_t magic;
  int32_t from;
  int32_t to;
  Nonce nonce;
};

[[noreturn]] void refuse() { fail(TUTTI_ERROR_NETWORK, "the other end is not that rank of this job"); }

}  // namespace

Handshake Handshake::as_dialer(const Secret& secret, int own_rank, int peer_rank, bool encrypts) {
  Handshake handshake;
  handshake.secret_ = secret;
  handshake.is_dialer_ = true;
  handshake.encrypts_ = encrypts;
  handshake.awaiting_ = Awaiting::challenge;
  handshake.dialer_rank_ = own_rank;
  handshake.acceptor_rank_ = peer_rank;
  handshake.dialer_nonce_ = random_value<Nonce>();
  return handshake;
}

Handshake Handshake::as_acceptor(const Secret& secret, int own_rank, int world_size) {
  Handshake handshake;
  handshake.secret_ = secret;
  handshake.world_size_ = world_size;
  handshake.acceptor_rank_ = own_rank;
  handshake.acceptor_nonce_ = random_value<Nonce>();
  return handshake;
}

std::string Handshake::hello() const {
  return Writer().put(Hello{encrypts_ ? encrypting_magic : magic, dialer_rank_, acceptor_rank_, dialer_nonce_}).bytes();
}

size_t Handshake::wanted_bytes() const {
  switch (awaiting_) {
    case Awaiting::hello:
      return sizeof(Hello);
    case Awaiting::challenge:
      return sizeof(Nonce) + sizeof(Proof);
    case Awaiting::answer:
      return sizeof(Proof);
    default:
      return 0;
  }
}

std::string Handshake::advance(std::string_view received) {
  Reader reader(received);
  if (awaiting_ == Awaiting::hello) {
    const auto hello = reader.get<Hello>();
    encrypts_ = hello.magic == encrypting_magic;
    if (!encrypts_ && hello.magic != magic) refuse();
    if (hello.to != acceptor_rank_ || hello.from < 0 || hello.from >= world_size_) refuse();
    dialer_rank_ = hello.from;
    dialer_nonce_ = hello.nonce;
    awaiting_ = Awaiting::answer;
    return Writer().put(acceptor_nonce_).put(proof_of("acceptor")).bytes();
  }
  if (is_dialer_) acceptor_nonce_ = reader.get<Nonce>();
  if (!same_proof(reader.get<Proof>(), proof_of(is_dialer_ ? "acceptor" : "dialer"))) refuse();
  awaiting_ = Awaiting::nothing;
  return is_dialer_ ? Writer().put(proof_of("dialer")).bytes() : "";
}

Cipher Handshake::cipher() const { return {secret_, Writer().put(acceptor_nonce_).bytes() + hello(), is_dialer_}; }

// The role is part of the statement, so that one side's proof cannot be sent back as the other's.
Proof Handshake::proof_of(std::string_view role) const {
  return prove(secret_, Writer().put_text(role).put(acceptor_nonce_).bytes() + hello());
}

}  // namespace tutti

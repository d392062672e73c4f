#include "link/in_network/reducer_connection.h"

#include <algorithm>

#include "support/text.h"
#include "support/user_key.h"
#include "support/wire.h"

namespace tutti::reducer {
namespace {

// Long enough for TCP to repeat a lost first packet.
constexpr Duration time_to_connect = 1500ms;

bool must_wait() { return errno == EAGAIN || errno == EINTR; }

[[noreturn]] void fail_to_reach(const std::string& name, const std::string& reason) {
  fail(TUTTI_ERROR_NETWORK,
       "cannot reach the reducer at {}: {}. Check that `tutti reducer` runs there, and TUTTI_REDUCERS.", name, reason);
}

}  // namespace

Connection::Connection(const Endpoint& endpoint, const std::string& secret, bool encrypts, const Limits& limits)
    : name_(endpoint.text()),
      key_(key_of(secret)),
      encrypts_(encrypts),
      limits_(limits),
      challenge_{.of_leader = random_value<Nonce>()} {
  try {
    addresses_ = resolve(endpoint);
  } catch (const Error& error) {
    fail_to_reach(name_, error.what());
  }
  if (secret.empty() && (encrypts || !std::ranges::all_of(addresses_, &IpAddress::is_loopback))) start_with_user_key();
}

bool Connection::join(const Seat& seat, const Secret& rail_key) {
  try {
    advance_joining(seat, rail_key);
  } catch (const Error& error) {
    // Launchers make a secret for each job, which no reducer can know.
    if (error.code() != TUTTI_ERROR_SETTING || stage_ != Stage::joining || has_tried_user_key_ || !has_user_key())
      throw;
    start_with_user_key();
  }
  return stage_ == Stage::joined;
}

void Connection::advance_joining(const Seat& seat, const Secret& rail_key) {
  if (stage_ == Stage::dialing) dial();
  if (stage_ == Stage::dialing) return;
  if (stage_ == Stage::greeting && fill_inbox(sizeof(Greeting))) answer_greeting(seat, rail_key);
  if (!outbox_.empty()) write({});
  if (stage_ == Stage::joining && reach_result()) reject_answer();
  if (stage_ != Stage::joined) check_silence();
}

void Connection::start_with_user_key() {
  key_ = key_of(user_key());
  has_tried_user_key_ = true;
  socket_ = {};
  encrypted_ = nullptr;
  stage_ = Stage::dialing;
  challenge_ = {.of_leader = random_value<Nonce>()};
  outbox_.clear();
  frame_header_bytes_ = 0;
}

void Connection::dial() {
  if (!dialer_) {
    dialer_ = std::make_unique<Dialer>(Dialer::Pace{.patience = time_to_connect, .avoids_pacing = true});
    for (const IpAddress& address : addresses_) dialer_->add(address);
    silence_.reset();
  }
  Dialer::Target* target = dialer_->advance(silence_.lap());
  if (dialer_->is_spent()) fail_to_reach(name_, dialer_->targets().front().problem.what());
  if (target == nullptr) return;
  socket_ = std::move(target->socket);
  dialer_ = nullptr;
  outbox_ = Writer().put(Greeting{.nonce = challenge_.of_leader}).bytes();
  stage_ = Stage::greeting;
  silence_.reset();
}

void Connection::answer_greeting(const Seat& seat, const Secret& rail_key) {
  const auto greeting = Reader(inbox_).get<Greeting>();
  inbox_.clear();
  if (greeting.magic != greeting_magic || greeting.nonce == challenge_.of_leader) reject_answer();
  if (greeting.version != wire_version) {
    fail(TUTTI_ERROR_SETTING, "the reducer at {} speaks protocol {}, and this job {}. Run the same Tutti on both.",
         name_, greeting.version, wire_version);
  }
  challenge_.of_reducer = greeting.nonce;
  outbox_ += Writer().put(make_join(seat, key_, rail_key, challenge_, encrypts_)).bytes();
  stage_ = Stage::joining;
}

void Connection::begin_send(const ShardHeader& header, const std::byte* shard) {
  if (header.shard_bytes == 0) return;
  outbox_.assign(reinterpret_cast<const char*>(&header), sizeof header);
  unsent_ = {shard, header.shard_bytes};
}

bool Connection::may_send() const {
  return !unsent_.empty() && unanswered_bytes_ + std::min(unsent_.size(), slice_bytes) <= limits_.credit_bytes;
}

size_t Connection::send() {
  if (!may_send()) return 0;
  const size_t room = std::min(limits_.burst_bytes, limits_.credit_bytes - unanswered_bytes_);
  const size_t sent = write(unsent_.first(std::min(unsent_.size(), room)));
  unsent_ = unsent_.subspan(sent);
  unanswered_bytes_ += sent;
  return sent;
}

size_t Connection::receive() {
  // A send may have ended with its last bytes still here, and no result comes without them.
  if (has_encrypted_output() && encrypted_->send(socket_.get(), {}) < 0 && !must_wait()) lose(describe_errno(errno));
  const size_t wanted = unreceived_.size();
  while (!unreceived_.empty() && reach_result()) {
    // The next frame's header comes in the same call.
    std::array<iovec, 2> parts{{{unreceived_.data(), slice_rest_bytes_}, {&frame_, sizeof frame_}}};
    const size_t bytes = read(parts);
    const size_t payload_bytes = std::min(bytes, slice_rest_bytes_);
    frame_header_bytes_ = bytes - payload_bytes;
    slice_rest_bytes_ -= payload_bytes;
    unanswered_bytes_ -= payload_bytes;
    unreceived_ = unreceived_.subspan(payload_bytes);
    if (frame_header_bytes_ < sizeof frame_) break;
  }
  if (!unreceived_.empty() && unanswered_bytes_ > 0) check_silence();
  return wanted - unreceived_.size();
}

// Takes notes until a result comes next, or the welcome has come.
bool Connection::reach_result() {
  for (const Stage stage = stage_; slice_rest_bytes_ == 0; frame_header_bytes_ = 0) {
    if (stage != stage_) return false;
    if (frame_header_bytes_ < sizeof frame_) {
      iovec rest{reinterpret_cast<char*>(&frame_) + frame_header_bytes_, sizeof frame_ - frame_header_bytes_};
      frame_header_bytes_ += read({&rest, 1});
      if (frame_header_bytes_ < sizeof frame_) return false;
    }
    const bool is_result = frame_.kind == FrameKind::result;
    if (frame_.bytes > (is_result ? std::min(unreceived_.size(), unanswered_bytes_) : most_note_bytes)) reject_answer();
    if (is_result) {
      if (frame_.bytes == 0) reject_answer();
      slice_rest_bytes_ = frame_.bytes;
    } else {
      if (!fill_inbox(frame_.bytes)) return false;
      take_note(std::exchange(inbox_, {}));
    }
  }
  return true;
}

void Connection::take_note(std::string_view body) {
  if (frame_.kind == FrameKind::heartbeat) return;
  Reader reader(body);
  if (frame_.kind == FrameKind::failure) {
    const Error error = get_error(reader);
    fail(error.code(), "the reducer at {} says that {}", name_, printable(error.what()));
  }
  if (encrypts_ && !encrypted_) {
    if (frame_.kind != FrameKind::encryption || !outbox_.empty()) reject_answer();
    encrypted_ = std::make_unique<EncryptedStream>(cipher_for(key_, challenge_, true));
    return;
  }
  if (frame_.kind != FrameKind::welcome || stage_ != Stage::joining || body.size() != sizeof(Proof)) reject_answer();
  if (!same_proof(reader.get<Proof>(), welcome_proof(key_, challenge_))) {
    fail(TUTTI_ERROR_SETTING, "the reducer at {} does not know TUTTI_SECRET. Check TUTTI_REDUCERS.", name_);
  }
  stage_ = Stage::joined;
}

size_t Connection::write(std::span<const std::byte> payload) {
  std::array<iovec, 2> parts{
      {{outbox_.data(), outbox_.size()}, {const_cast<std::byte*>(payload.data()), payload.size()}}};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const ssize_t sent =
      encrypted_ ? encrypted_->send(socket_.get(), parts) : sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (sent < 0 && !must_wait()) lose(describe_errno(errno));
  if (sent < 0) return 0;
  const size_t from_outbox = std::min(static_cast<size_t>(sent), outbox_.size());
  outbox_.erase(0, from_outbox);
  return static_cast<size_t>(sent) - from_outbox;
}

size_t Connection::read(std::span<iovec> parts) {
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const ssize_t bytes = encrypted_ ? encrypted_->receive(socket_.get(), parts) : recvmsg(socket_.get(), &message, 0);
  if (bytes == 0) lose("it closed the connection");
  if (bytes < 0 && errno == EBADMSG) {
    fail(TUTTI_ERROR_NETWORK, "what the reducer at {} sent was changed on its way. Check the network.", name_);
  }
  if (bytes < 0 && !must_wait()) lose(describe_errno(errno));
  if (bytes < 0) return 0;
  silence_.reset();
  return static_cast<size_t>(bytes);
}

bool Connection::fill_inbox(size_t bytes) {
  const size_t before = inbox_.size();
  if (before == bytes) return true;
  std::array<char, most_note_bytes> buffer;
  iovec rest{buffer.data(), bytes - before};
  inbox_.append(buffer.data(), read({&rest, 1}));
  return inbox_.size() == bytes;
}

// A reducer that owes an answer sends heartbeats, so this also finds one whose process is stopped.
void Connection::check_silence() {
  if (silence_.lap() < limits_.silence) return;
  fail(TUTTI_ERROR_NETWORK, "the reducer at {} has been silent for {} s. Check its host, its output and the network.",
       name_, to_seconds(limits_.silence));
}

pollfd Connection::awaited_events() const {
  return {socket_.get(), static_cast<short>((may_send() || has_encrypted_output() ? POLLOUT : 0) |
                                            (unreceived_.empty() ? 0 : POLLIN))};
}

void Connection::throw_if_closed() const {
  pollfd events{socket_.get(), POLLRDHUP};
  if (poll(&events, 1, 0) > 0) lose("it closed the connection");
}

void Connection::lose(const std::string& reason) const {
  fail(TUTTI_ERROR_NETWORK,
       "lost the reducer at {}: {}. Start `tutti reducer` there, or take it out of TUTTI_REDUCERS.", name_, reason);
}

void Connection::reject_answer() const {
  fail(TUTTI_ERROR_NETWORK, "what answers at {} does not behave like a reducer. Check TUTTI_REDUCERS.", name_);
}

}  // namespace tutti::reducer

// libFuzzer's entry to everything that reads bytes from another process. The first byte chooses the parser.
#include <sys/socket.h>

#include <cstdlib>
#include <set>

#include "../../launcher/reducer/served_rail.h"
#include "bootstrap/tracker_meeting.h"
#include "health/diagnosis.h"
#include "link/net/slice_header.h"
#include "peers/connection.h"
#include "peers/endpoints.h"
#include "peers/sockets.h"

namespace tutti {
namespace {

const Secret secret{42};

void require(bool holds) {
  if (!holds) std::abort();
}

// The bytes arrive on a connection, from a stranger or after a true handshake.
void fuzz_connection(std::string_view bytes, bool is_peer) {
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
  Connection acceptor(Descriptor(ends[0]), Handshake::as_acceptor(secret, 1, 4), "");
  const Handshake handshake = Handshake::as_dialer(secret, 2, 1);
  Connection dialer(Descriptor(ends[1]), handshake, handshake.hello());
  while (is_peer && !acceptor.is_proven()) {
    dialer.shake_hands();
    dialer.flush();
    acceptor.shake_hands();
  }
  send_with(dialer.socket(), bytes, -1);
  acceptor.shake_hands();
  require(acceptor.is_proven() == is_peer);
  while (is_peer) {
    const std::optional<Message> message = acceptor.receive();
    if (!message) return;
    require(message->topic < Topic::count && message->body.size() <= bytes.size());
  }
}

void fuzz_dialer(std::string_view bytes) {
  Handshake dialer = Handshake::as_dialer(secret, 2, 1);
  dialer.advance(bytes);
  require(false);  // Without the secret, no answer may pass.
}

void fuzz_slice_header(std::string_view bytes) {
  Reader reader(bytes);
  const auto header = reader.get<net::SliceHeader>();
  const auto payload_bytes = reader.get<size_t>();
  if (!net::is_plausible(header, payload_bytes)) return;
  static const std::vector<std::byte> payload(net::most_slice_bytes);
  std::vector<std::byte> destination(reader.get<uint16_t>());
  Transfer transfer{.signature = reader.get<Signature>(), .to = destination.data(), .bytes = destination.size()};
  transfer.check(header.signature, payload_bytes);
  transfer.take(payload.data(), payload_bytes);
}

void fuzz_reports(std::string_view bytes) {
  Reader reader(bytes);
  const JobReport job = get_job_report(reader);
  find_deadlock(job);
  for (const Culprit& culprit : find_culprits(job)) describe_culprit(job, culprit);
  for (const RankReport& rank : job.ranks) {
    describe_last_call(rank);
    for (const Stall& stall : rank.stalls) find_disagreement(job, stall.group_id, stall.call.sequence);
  }
}

// The fuzzer's bytes are laid over a true report, which it would take long to find by itself.
std::string over_a_true_report(std::string_view changes) {
  JobReport job;
  for (int rank = 0; rank < 3; ++rank) {
    const Signature call{.sequence = 1, .count = static_cast<uint64_t>(rank)};
    job.ranks.push_back({.rank = rank,
                         .groups = {{.name = "g", .rank = rank, .size = 3, .collectives = {{call}}}},
                         .stalls = {{.call = call, .awaited = {{(rank + 1) % 3}}}}});
  }
  Writer writer;
  put_job_report(writer, job);
  std::string bytes = writer.bytes();
  for (Reader reader(changes); changes.size() >= 3; changes.remove_prefix(3)) {
    const size_t at = reader.get<uint16_t>() % bytes.size();
    bytes[at] = reader.get<char>();
  }
  return bytes;
}

// Four workers take turns, each with a true message or with the fuzzer's bytes.
void fuzz_meeting(std::string_view bytes) {
  using tracker::Kind;
  Reader reader(bytes);
  const auto rules = reader.get<uint8_t>();
  std::set<int> ranks;
  const auto check_answer = [&](tracker::WorkerId, const std::string& body) {
    Reader answer(body);
    if (answer.get<Kind>() != Kind::welcome) return;
    const auto rank = answer.get<int>();
    require(rank >= 0 && rank < answer.get<int>() && ranks.insert(rank).second);
  };
  tracker::Meeting meeting({.size = rules % 4, .until = static_cast<tutti_tracker_until_t>(rules / 4 % 3)},
                           {check_answer});
  // Exceptions are slow under the sanitizers, so a few end the run.
  for (int refusals = 0, turns = 0; refusals < 2 && turns < 24; ++turns) {
    const auto turn = reader.get<uint8_t>();
    const auto detail = reader.get<uint8_t>();
    const auto kind = static_cast<Kind>(turn / 4 % 16);
    std::string message = begin(kind).put_text("12345678").bytes();
    if (kind == Kind::join) message = tracker::join_message({.rank = detail % 5 - 1, .size = detail / 5 % 5});
    if (kind > Kind::failure) message.resize(detail % 32);
    for (size_t i = 0; kind > Kind::failure && i < message.size(); ++i) message[i] = reader.get<char>();
    try {
      meeting.hear(turn % 4, message);
    } catch (const Error& error) {
      meeting.lose(turn % 4, error.what());
      ++refusals;
    }
  }
}

void fuzz_endpoints(std::string_view text) {
  for (const Endpoint& endpoint : parse_endpoints(text)) {
    require(!endpoint.host.empty() && endpoint.port > 0 && endpoint.port <= UINT16_MAX);
  }
}

// Two leaders send the same shard header, made from the fuzzer's bytes, and then the rest of them.
void fuzz_rail(std::string_view bytes) {
  Reader reader(bytes);
  const auto shard_bytes = reader.get<uint8_t>();
  const reducer::ShardHeader header{shard_bytes, shard_bytes, reader.get<int8_t>() % 20, reader.get<int8_t>() % 10};
  const std::string stream = Writer().put(header).bytes() + std::string(bytes);
  reducer::Budget budget{.limit_bytes = 1 << 20};
  std::array<reducer::Peer, 2> peers;
  std::array<Descriptor, 2> leaders;
  reducer::ServedRail rail({.leaders = 2, .total_terms = 2}, budget);
  for (uint32_t place = 0; place < 2; ++place) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    peers[place].socket = Descriptor(ends[0]);
    leaders[place] = Descriptor(ends[1]);
    send_with(leaders[place], stream, -1);
    rail.seat(peers[place], {place, 2, 1, 2}, {});
  }
  for (size_t turns = 0; rail.advance(); ++turns) require(turns <= stream.size());
}

void fuzz_join(std::string_view bytes) {
  reducer::check_join(Reader(bytes).get<reducer::Join>(), {&secret, 1}, {});
  require(false);  // Without the secret, no leader may join.
}

}  // namespace

// These stand in for the kernels, which are slow to compile, and touch the same memory.
void kernels::copy_ahead(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }
void kernels::copy_few_pages(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

kernels::Reduce kernels::find_reduce(tutti_type_t type, tutti_op_t) {
  static size_t element_bytes = 0;
  element_bytes = type_bytes(type);
  return [](void* out, std::span<const Operand> operands, size_t count, uint32_t) {
    for (const Operand& operand : operands) std::memcpy(out, operand.data, count * element_bytes);
  };
}

}  // namespace tutti

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tutti;
  if (size == 0) return 0;
  const std::string_view bytes(reinterpret_cast<const char*>(data) + 1, size - 1);
  try {
    const int parser = data[0] % 10;
    if (parser <= 1) fuzz_connection(bytes, parser == 1);
    if (parser == 2) fuzz_dialer(bytes);
    if (parser == 3) fuzz_slice_header(bytes);
    if (parser == 4) fuzz_reports(bytes);
    if (parser == 5) fuzz_reports(over_a_true_report(bytes));
    if (parser == 6) fuzz_meeting(bytes);
    if (parser == 7) fuzz_endpoints(bytes);
    if (parser == 8) fuzz_rail(bytes);
    if (parser == 9) fuzz_join(bytes);
  } catch (const Error&) {
    // Refusing is the right answer to most inputs.
  } catch (const SignatureMismatch&) {
    // Likewise.
  }
  return 0;
}

// An encrypted connection of the control plane, with the test between its two ends.
#include "peers/connection.h"

#include <sys/socket.h>

#include "runtime/failing_new.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct TappedEnd {
  TappedEnd(const Handshake& handshake, const std::string& greeting) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    connection.emplace(Descriptor(ends[0]), handshake, greeting);
    tap = Descriptor(ends[1]);
  }

  // What it has sent, as far as its socket takes it.
  std::string output() {
    connection->flush();
    std::string bytes(64 << 10, '\0');
    bytes.resize(static_cast<size_t>(std::max<ssize_t>(read(tap.get(), bytes.data(), bytes.size()), 0)));
    return bytes;
  }
  void feed(std::string_view bytes) const {
    ASSERT_EQ(write(tap.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }
  std::string encrypted(const std::string& body) {
    connection->queue({Topic::mail, body});
    return output();
  }
  // The bodies, and "refused" where the connection ends.
  std::vector<std::string> hear(std::string_view bytes) {
    feed(bytes);
    std::vector<std::string> bodies;
    try {
      while (const std::optional<Message> message = connection->receive()) bodies.push_back(message->body);
    } catch (const Error&) {
      bodies.emplace_back("refused");
    }
    return bodies;
  }

  std::optional<Connection> connection;
  Descriptor tap;
};

struct TappedPair {
  void shake_hands(const std::function<void(std::string& hello)>& change = [](std::string&) {}) {
    std::string hello = dialer.output();
    change(hello);
    acceptor.feed(hello);
    acceptor.connection->shake_hands();
    dialer.feed(acceptor.output());
    dialer.connection->shake_hands();
    acceptor.feed(dialer.output());
    acceptor.connection->shake_hands();
  }

  Handshake handshake = Handshake::as_dialer({7}, 0, 1, true);
  TappedEnd dialer{handshake, handshake.hello()};
  TappedEnd acceptor{Handshake::as_acceptor({7}, 1, 2), ""};
};

TEST(EncryptedControl, CarriesMessagesThatAreEmptyOrLongerThanTheSocketHolds) {
  TappedPair pair;
  pair.shake_hands();
  std::vector<std::string> sent, heard;
  for (const size_t bytes : {0, 1, 16376, 16377, 1'000'003, 5}) {
    std::string& body = sent.emplace_back();
    while (body.size() < bytes) body += static_cast<char>('a' + body.size() % 23);
    pair.acceptor.connection->queue({Topic::mail, body});
  }
  for (std::string bytes; !(bytes = pair.acceptor.output()).empty();) {
    EXPECT_EQ(bytes.find("abcdefgh"), std::string::npos);
    for (const std::string& body : pair.dialer.hear(bytes)) heard.push_back(body);
  }
  EXPECT_TRUE(heard == sent);
  EXPECT_FALSE(pair.acceptor.connection->has_output());
}

TEST(EncryptedControl, RefusesAChangeToAnyByte) {
  for (size_t at = 0, bytes = 1; at < bytes; ++at) {
    TappedPair pair;
    pair.shake_hands();
    std::string message = pair.dialer.encrypted("order");
    bytes = message.size();
    message[at] = static_cast<char>(message[at] ^ 1 << at % 8);
    EXPECT_THAT(pair.acceptor.hear(message), ElementsAre("refused")) << "byte " << at;
  }
}

TEST(EncryptedControl, RefusesAMessageThatIsRepeatedEarlyReflectedOrOfAnotherConnection) {
  std::array<TappedPair, 4> pairs;
  std::vector<std::string> first;
  for (TappedPair& pair : pairs) {
    pair.shake_hands();
    first.push_back(pair.dialer.encrypted("first"));
  }
  EXPECT_THAT(pairs[0].acceptor.hear(first[0] + first[0]), ElementsAre("first", "refused"));
  EXPECT_THAT(pairs[1].acceptor.hear(pairs[1].dialer.encrypted("second")), ElementsAre("refused"));
  EXPECT_THAT(pairs[2].dialer.hear(first[2]), ElementsAre("refused"));
  EXPECT_THAT(pairs[3].acceptor.hear(first[0]), ElementsAre("refused"));
}

TEST(EncryptedControl, CannotBeTalkedOutOfEncrypting) {
  TappedPair pair;
  const std::string plain_magic = Handshake::as_dialer({7}, 0, 1).hello().substr(0, 4);
  EXPECT_THROW(pair.shake_hands([&](std::string& hello) { hello.replace(0, 4, plain_magic); }), Error);
  EXPECT_FALSE(pair.dialer.connection->is_proven());
  EXPECT_THAT(pair.dialer.output(), IsEmpty());
}

TEST(EncryptedControl, LosesNothingWhereverMemoryRunsOut) {
  bool has_failed = true;
  for (long number = 1; has_failed; ++number) {
    has_failed = false;
    const auto persist = [&](const auto& step) {
      try {
        const FailingAllocation failing(number);
        step();
      } catch (const std::bad_alloc&) {
        has_failed = true;
        step();
      }
    };
    TappedPair pair;
    const std::string body(20'000, 'x');
    for (TappedEnd* end : {&pair.acceptor, &pair.dialer, &pair.acceptor}) {
      end->feed((end == &pair.dialer ? pair.acceptor : pair.dialer).output());
      persist([&] { end->connection->shake_hands(); });
    }
    persist([&] { pair.dialer.connection->queue({Topic::mail, body}); });
    pair.acceptor.feed(pair.dialer.output());
    std::optional<Message> message;
    persist([&] { message = pair.acceptor.connection->receive(); });
    ASSERT_TRUE(message && message->body == body) << "allocation " << number;
  }
}

}  // namespace
}  // namespace tutti::test

// The user's key file, and the exchange of a secret.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <latch>
#include <set>

#include "support/error.h"
#include "support/key_exchange.h"
#include "support/user_key.h"
#include "tracker/home.h"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;

void expect_key_to_be_refused(const char* text) {
  EXPECT_THAT(user_key, testing::ThrowsMessage<Error>(testing::HasSubstr(text)));
}

TEST(KeyFile, IsTheSameForAllThatRaceToMakeItAndIsPrivate) {
  constexpr int racers = 16;
  std::set<std::string> keys;
  for (size_t round = 1; round <= 3; ++round) {
    const TemporaryHome home;
    std::latch start(racers);
    std::vector<std::future<std::string>> results;
    while (results.size() < racers) {
      results.push_back(std::async(std::launch::async, [&] {
        start.arrive_and_wait();
        return user_key();
      }));
    }
    for (std::future<std::string>& result : results) keys.insert(result.get());
    EXPECT_EQ(keys.size(), round);
    EXPECT_EQ(fs::status(home.key_file()).permissions(), fs::perms(0600));
    EXPECT_EQ(std::distance(fs::directory_iterator(home.key_file().parent_path()), {}), 1);
  }
}

TEST(KeyFile, ThatDoesNotFitGivesASentenceAndLeavesNothing) {
  const TemporaryHome home;
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit nothing{0, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &nothing);
  expect_key_to_be_refused("ulimit -f");
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(fs::is_empty(home.key_file().parent_path()));
}

TEST(KeyFile, MayBeSavedByAnEditorButNotBeShortHugeOrOpen) {
  const TemporaryHome home;
  user_key();
  std::ofstream(home.key_file()) << "\xef\xbb\xbf sixteen or more letters\r\n";
  EXPECT_EQ(user_key(), "sixteen or more letters");
  for (const fs::perms others : {fs::perms::group_read, fs::perms::others_read, fs::perms::others_write}) {
    fs::permissions(home.key_file(), fs::perms(0600) | others);
    expect_key_to_be_refused("open to other users");
  }
  fs::permissions(home.key_file(), fs::perms(0600));
  std::ofstream(home.key_file()) << "\n";
  expect_key_to_be_refused("fewer than 16");
  fs::resize_file(home.key_file(), 4097);
  expect_key_to_be_refused("limit of 4096");
  fs::remove(home.key_file());
  fs::create_symlink("/dev/zero", home.key_file());
  expect_key_to_be_refused("no plain file");
}

TEST(KeyFile, OfAnotherUserIsRefused) {
  const TemporaryHome home;
  user_key();
  if (chown(home.key_file().c_str(), geteuid() + 1, -1) != 0) GTEST_SKIP() << "giving a file away needs root.";
  expect_key_to_be_refused("belongs to another user");
}

TEST(KeyExchange, OpensOnlyForTheReceiverAndOnlyUnchanged) {
  const auto secret = random_value<Secret>();
  const KeyPair receiver, listener;
  SealedSecret sealed = KeyPair::seal(secret, receiver.public_key());
  EXPECT_EQ(receiver.unseal(sealed), secret);
  EXPECT_EQ(std::search(sealed.box.begin(), sealed.box.end(), secret.begin(), secret.end()), sealed.box.end());
  EXPECT_THROW(listener.unseal(sealed), Error);
  sealed.box.back() ^= 1;
  EXPECT_THROW(receiver.unseal(sealed), Error);
  EXPECT_THROW(KeyPair::seal(secret, PublicKey{}), Error);
}

}  // namespace
}  // namespace tutti::test

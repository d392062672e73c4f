// The tables that grow with the job, at sizes that no test could run.
#include <malloc.h>

#include <cstdlib>
#include <random>

#include "context/enrolment.h"
#include "link/link_table.h"
#include "runtime/job.h"

namespace {

struct HeapCount {
  bool is_on = false;
  long bytes = 0;
  long peak_bytes = 0;
};
thread_local HeapCount heap_count;

}  // namespace

// Sanitizers bring their own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
[[gnu::noinline]] void* operator new(size_t bytes) {
  void* memory = std::malloc(bytes);
  if (heap_count.is_on) heap_count.bytes += static_cast<long>(malloc_usable_size(memory));
  heap_count.peak_bytes = std::max(heap_count.peak_bytes, heap_count.bytes);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  if (heap_count.is_on) heap_count.bytes -= static_cast<long>(malloc_usable_size(memory));
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { operator delete(memory); }
#endif

namespace tutti::test {
namespace {

TEST(RankTables, GiveEachRankItsTextAlsoAfterTheWire) {
  std::mt19937 random(5);
  for (int size = 1; size < 60; ++size) {
    std::vector<std::string> texts;
    while (std::ssize(texts) < size) texts.emplace_back(random() % 3, static_cast<char>('a' + random() % 3));
    Writer writer;
    RankTable(size, [&](int rank) { return std::string_view(texts[rank]); }).put(writer);
    Reader reader(writer.bytes());
    const RankTable table(size, reader);
    EXPECT_EQ(table.variant_count(), std::set(texts.begin(), texts.end()).size());
    std::vector<int> empty;
    for (int rank = 0; rank < size; ++rank) {
      EXPECT_EQ(table[rank], texts[rank]);
      if (texts[rank].empty()) empty.push_back(rank);
    }
    EXPECT_EQ(table.ranks_where([](std::string_view text) { return text.empty(); }), empty);
  }
}

TEST(RankTables, ThatAreGarbledAreRefusedOrStayInBounds) {
  const std::string texts[] = {"one", "two", "two", "", "one"};
  Writer writer;
  RankTable(5, [&](int rank) { return std::string_view(texts[rank]); }).put(writer);
  int refusals = 0;
  for (size_t at = 0; at < writer.bytes().size(); ++at) {
    std::string bytes = writer.bytes();
    bytes[at] = 9;
    try {
      Reader reader(bytes);
      const RankTable table(5, reader);
      for (int rank = 0; rank < 5; ++rank) EXPECT_LE(table[rank].size(), 3U);
    } catch (const Error&) {
      ++refusals;
    }
  }
  EXPECT_EQ(refusals, std::ssize(writer.bytes()) - 6) << "all but the texts' own bytes";
}

// Rank 0 of a job with eight ranks on each host. The others' answers are its own, with what would differ changed.
class PretendCluster : public Bootstrap {
 public:
  int rank() const override { return 0; }
  int size() const override { return 100000; }
  const char* name() const override { return "test"; }

  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration) override {
    heap_count.is_on = false;
    std::vector<std::string> texts(static_cast<size_t>(size()), mine);
    for (int rank = 1; rank < size(); ++rank) disguise(texts[rank], rank);
    ++stage_;
    heap_count.is_on = true;
    auto table = std::make_shared<RankTable>(size(), [&](int rank) { return std::string_view(texts[rank]); });
    heap_count.is_on = false;
    texts = std::vector<std::string>();
    heap_count.is_on = true;
    return table;
  }

 private:
  enum Stage { settings, whereabouts, proofs, addresses, ports };

  void disguise(std::string& text, int rank) const {
    const auto mix_in = [&](size_t at, int number) {
      text[at] = static_cast<char>(text[at] ^ number);
      text[at + 1] = static_cast<char>(text[at + 1] ^ number >> 8);
    };
    if (stage_ == settings) text.resize(text.size() - sizeof(Secret));
    if (stage_ == whereabouts) mix_in(5 + 8, rank / 8);
    if (stage_ == whereabouts) mix_in(5 + 16, rank / 8);
    if (stage_ == addresses) mix_in(5 + 8 + 4 + 2, rank / 8);
    if (stage_ == ports) mix_in(5, rank);
  }

  int stage_ = settings;
};

TEST(Init, Of100000RanksTakesAFewTensOfBytesForEach) {
  PretendCluster cluster;
  const char* texts[] = {"TUTTI_SOCKET_IFNAME=lo", nullptr};
  Settings settings(nullptr, texts);
  Roster roster;
  heap_count = {.is_on = true};
  Enrolment enrolment(cluster, settings, roster);
  enrolment.introduce();
  enrolment.find_hosts();
  enrolment.publish_addresses();
  heap_count.is_on = false;

  EXPECT_EQ(roster.host_names.size(), 12500U);
  EXPECT_EQ(roster.of(99999).host, 12499);
  const IpAddress own = enrolment.take_listeners().interfaces.at(0).address;
  EXPECT_EQ(roster.addresses_of(7).at(0).port, own.port ^ 7);
  EXPECT_TRUE(roster.addresses_of(7).at(0).same_ip(own));
  EXPECT_FALSE(roster.addresses_of(8).at(0).same_ip(own));
  RecordProperty("peak_bytes_per_rank", static_cast<int>(heap_count.peak_bytes / cluster.size()));
  RecordProperty("kept_bytes_per_rank", static_cast<int>(heap_count.bytes / cluster.size()));
  EXPECT_LE(heap_count.peak_bytes / cluster.size(), 80);
  EXPECT_LE(heap_count.bytes / cluster.size(), 40);
}

TEST(LinkTables, Of100000MembersTakeUnderAByteForEach) {
  constexpr int size = 100000;
  // Never followed.
  const auto link_to = [](int peer) { return reinterpret_cast<Link*>(uintptr_t{64} * peer); };
  heap_count = {.is_on = true};
  LinkTable table(size);
  for (int peer = 1; peer < size; peer *= 2) table.for_writing(Lane::host_transfers, peer) = link_to(peer);
  heap_count.is_on = false;
  EXPECT_LT(heap_count.peak_bytes, size);
  for (int peer = 0; peer < size; ++peer) {
    ASSERT_EQ(table.at(Lane::collective, peer), nullptr);
    ASSERT_EQ(table.at(Lane::host_transfers, peer), std::has_single_bit(unsigned(peer)) ? link_to(peer) : nullptr);
  }
}

}  // namespace
}  // namespace tutti::test

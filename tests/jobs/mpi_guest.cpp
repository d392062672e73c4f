// Tutti beside a program's own MPI, on two ranks. Usage: job_mpi_guest SCENARIO LEVEL
#include <mpi.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "jobs/report.h"

namespace {

using tutti::test::check;
using tutti::test::require;

int rank = 0;
int level = 0;
std::atomic<int> tests_by_others{0};
std::atomic<int> tests_after_finalize{0};
std::atomic<int> all_tests{0};
std::atomic<bool> has_finalized{false};
const std::thread::id main_thread = std::this_thread::get_id();

void sum(tutti_stream_t stream = nullptr) {
  static int value;
  value = 1;
  check(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, tutti_world(), stream));
}

// Rank 1 reaches `call` only when rank 0, which waits in it, has taken a message that is too long to be buffered.
void with_open_receive(const std::function<void()>& call) {
  std::vector<int> data(1 << 20, rank);
  const int count = static_cast<int>(data.size());
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) MPI_Irecv(data.data(), count, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
  if (rank == 1) {
    usleep(20000);
    MPI_Send(data.data(), count, MPI_INT, 0, 0, MPI_COMM_WORLD);
  }
  call();
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  require(data == std::vector<int>(data.size(), 1) ? "" : "the program's message is wrong");
}

void wait_in_every_way() {
  with_open_receive([] { check(tutti_init(nullptr)); });
  with_open_receive([] { sum(); });
  for (const int sender : {0, 1}) {
    with_open_receive([&] {
      std::vector<char> data(8 << 20);
      check(rank == sender ? tutti_send(data.data(), data.size(), TUTTI_UINT8, 1 - rank, tutti_world(), nullptr)
                           : tutti_recv(data.data(), data.size(), TUTTI_UINT8, 1 - rank, tutti_world(), nullptr));
    });
  }
  tutti_stream_t stream = nullptr;
  check(tutti_stream_create(&stream));
  with_open_receive([&] {
    sum(stream);
    check(tutti_stream_wait(stream));
  });
  with_open_receive([&] {
    sum(stream);
    for (int done = 0; done == 0; usleep(100)) check(tutti_stream_test(stream, &done));
  });
  with_open_receive([&] {
    sum(stream);
    check(tutti_stream_destroy(stream));
  });
  check(tutti_stream_create(&stream));
  tutti_group_t group = nullptr;
  const int members[] = {0, 1};
  with_open_receive([&] { check(tutti_group_create("pair", members, 2, &group)); });
  with_open_receive([&] { check(tutti_group_shrink(group, &group)); });
  with_open_receive([&] {
    check(tutti_barrier(group, stream));
    check(tutti_group_destroy(group));
  });
  with_open_receive([&] {
    sum(stream);
    check(tutti_finalize());
  });
  MPI_Finalize();
}

void sum_with_a_late_peer() {
  if (rank == 1) usleep(100000);
  sum();
}

void keep_to_the_thread_level() {
  check(tutti_init(nullptr));
  all_tests = 0;
  sum_with_a_late_peer();
  require(level != MPI_THREAD_SERIALIZED || all_tests == 0 ? "" : "MPI was called while another thread may be in it");
  if (level == MPI_THREAD_MULTIPLE) {
    with_open_receive([] { std::thread([] { sum(); }).join(); });
  } else {
    std::thread(sum_with_a_late_peer).join();
    require(tests_by_others == 0 ? "" : "MPI was called beside the main thread");
  }
  // MPI ends during a wait on another thread, and before one on this thread.
  std::thread waiting([] {
    while (rank == 1 && !has_finalized) usleep(1000);
    sum_with_a_late_peer();
  });
  usleep(20000);
  MPI_Finalize();
  has_finalized = true;
  waiting.join();
  sum_with_a_late_peer();
  check(tutti_finalize());
  require(tests_after_finalize == 0 ? "" : "MPI was called after MPI_Finalize");
}

// Rank 0 waits in init with messages of every kind of tag before it.
void leave_messages_alone() {
  int* highest_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&highest_tag), &found);
  const std::vector<int> tags{0, 1, 32767, *highest_tag};
  if (rank == 1) {
    for (const int tag : tags) MPI_Send(&tag, 1, MPI_INT, 0, tag, MPI_COMM_WORLD);
    usleep(300000);
  }
  check(tutti_init(nullptr));
  for (size_t i = 0; rank == 0 && i < tags.size(); ++i) {
    MPI_Iprobe(1, tags[i], MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    require(found != 0 ? "" : "a message of the program's is gone");
    MPI_Recv(&found, 1, MPI_INT, 1, tags[i], MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  check(tutti_finalize());

  // Nor does an init that fails send anything to a rank that is not in it.
  if (rank == 0) {
    const char* settings[] = {"TUTTI_TIMEOUT=0.2", nullptr};
    tutti_config_t config = TUTTI_CONFIG_INIT;
    config.settings = settings;
    require(tutti_init(&config) == TUTTI_ERROR_TIMEOUT ? "" : "init did not time out");
    MPI_Ssend(nullptr, 0, MPI_INT, 1, 7, MPI_COMM_WORLD);
  } else {
    MPI_Status status;
    MPI_Recv(nullptr, 0, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    require(status.MPI_TAG == 7 ? "" : "the program got a message of Tutti's");
  }
  MPI_Finalize();
}

}  // namespace

extern "C" int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  ++all_tests;
  if (std::this_thread::get_id() != main_thread) ++tests_by_others;
  if (has_finalized) ++tests_after_finalize;
  return PMPI_Test(request, done, status);
}

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios{
      {"waits", wait_in_every_way}, {"threads", keep_to_the_thread_level}, {"messages", leave_messages_alone}};
  const std::map<std::string, int> levels{{"single", MPI_THREAD_SINGLE},
                                          {"funneled", MPI_THREAD_FUNNELED},
                                          {"serialized", MPI_THREAD_SERIALIZED},
                                          {"multiple", MPI_THREAD_MULTIPLE}};
  require(argc == 3 && scenarios.contains(argv[1]) && levels.contains(argv[2]) ? "" : "unknown scenario or level");
  MPI_Init_thread(nullptr, nullptr, levels.at(argv[2]), &level);
  require(level == levels.at(argv[2]) ? "" : "MPI gave another thread level");
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  scenarios.at(argv[1])();
  std::puts("passed");
}

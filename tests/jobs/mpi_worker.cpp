// A program that starts MPI itself, and counts through the profiling interface the bytes that Tutti hands to it.
// They must not give the job's secret away.
// With the argument `absent`, rank 2 never calls init.
#include <mpi.h>
#include <sodium/crypto_auth_hmacsha256.h>
#include <tutti/tutti_mpi.h>
#include <unistd.h>

#include <fstream>
#include <iterator>

#include "jobs/report.h"
#include "runtime/exercise.h"

namespace {

long long bytes_through_mpi = 0;
std::string gathered;
std::string sent;

std::string hmac(const std::string& key, const std::string& text) {
  std::string result(32, 0);
  const auto bytes = [](const std::string& of) { return reinterpret_cast<const unsigned char*>(of.data()); };
  crypto_auth_hmacsha256(reinterpret_cast<unsigned char*>(result.data()), bytes(text), text.size(), bytes(key));
  return result;
}

std::string hex(const std::string& bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return text;
}

// Tries whatever rank 0 gave to MPI as the seed and as the agreed secret. The right pair gives its socket's name.
bool can_derive_secret() {
  std::ifstream table("/proc/net/unix");
  const std::string sockets(std::istreambuf_iterator<char>(table), {});
  std::vector<std::string> guesses{""};
  for (size_t at = 0; at + 32 <= sent.size(); ++at) guesses.push_back(hex(sent.substr(at, 32)));
  for (const std::string& guess : guesses) {
    const std::string key = hmac(std::string(32, 0), "job " + guess);
    for (size_t at = 0; at + 32 <= gathered.size(); ++at) {
      const std::string name = hmac(hmac(key, gathered.substr(at, 32)), "socket 0").substr(0, 16);
      if (sockets.find("@tutti-" + hex(name)) != std::string::npos) return true;
    }
  }
  return false;
}

void note(int count, MPI_Datatype type) {
  int bytes = 0;
  PMPI_Type_size(type, &bytes);
  bytes_through_mpi += static_cast<long long>(count) * bytes;
}

}  // namespace

// jobs_test.sh checks that Tutti's MPI module calls no other function that can carry data.
extern "C" {
int MPI_Isend(const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request) {
  note(count, type);
  sent.append(static_cast<const char*>(data), count);
  return PMPI_Isend(data, count, type, peer, tag, comm, request);
}
int MPI_Iallgatherv(const void* in, int in_count, MPI_Datatype in_type, void* out, const int* out_counts,
                    const int* offsets, MPI_Datatype out_type, MPI_Comm comm, MPI_Request* request) {
  note(in_count, in_type);
  if (gathered.empty()) gathered.assign(static_cast<const char*>(in), in_count);
  return PMPI_Iallgatherv(in, in_count, in_type, out, out_counts, offsets, out_type, comm, request);
}
int MPI_Iallgather(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count, MPI_Datatype out_type,
                   MPI_Comm comm, MPI_Request* request) {
  note(in_count, in_type);
  return PMPI_Iallgather(in, in_count, in_type, out, out_count, out_type, comm, request);
}
}

int main(int argc, char** argv) {
  using namespace tutti::test;
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argc == 2) {
    if (rank == 2) sleep(60);
    check(tutti_init(nullptr));
  }

  check(tutti_init(nullptr));
  const long long bytes_of_init = bytes_through_mpi;
  require(bytes_of_init > 0 && bytes_of_init < 4096 ? "" : "init sent " + std::to_string(bytes_of_init) + " bytes");
  require(rank != 0 || !can_derive_secret() ? "" : "the job's secret follows from what MPI carried");

  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  tutti_group_t group = nullptr;
  check(tutti_group_from_mpi("half", half, &group));
  int mpi_rank = 0;
  int tutti_rank = 0;
  MPI_Comm_rank(half, &mpi_rank);
  check(tutti_group_rank(group, &tutti_rank));
  require(mpi_rank == tutti_rank ? "" : "the group's order is not the communicator's");
  require(exercise_all(group, {1, 40009}) + exercise_all(tutti_world(), {1, 40009}));
  require(tutti_group_from_mpi("none", MPI_COMM_NULL, &group) == TUTTI_ERROR_ARGUMENT ? "" : "MPI_COMM_NULL was taken");
  check(tutti_finalize());
  require(bytes_through_mpi == bytes_of_init ? "" : "payload went through MPI");

  // Tutti did not start MPI, so it has left it running.
  MPI_Comm_free(&half);
  MPI_Finalize();
  require(tutti_init(nullptr) != TUTTI_SUCCESS ? "" : "init worked after MPI_Finalize");
  std::puts("passed");
}

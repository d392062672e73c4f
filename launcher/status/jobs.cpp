#include "jobs.h"

#include <poll.h>
#include <sys/stat.h>

#include <charconv>
#include <fstream>

#include "peers/sockets.h"
#include "support/mapping.h"

namespace tutti::status {
namespace {

constexpr int milliseconds_before_the_next_rank = 1000;
constexpr int milliseconds_for_the_last_rank = 8000;
constexpr size_t most_ranks_asked = 16;

Descriptor receive_file(int socket) {
  char byte = 0;
  Descriptor file;
  receive_with(socket, {&byte, 1}, &file);
  return file;
}

JobStatus read_answer(const Descriptor& file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) fail_system("read the job's answer");
  const Mapping mapping = Mapping::shared(file, 0, static_cast<size_t>(status.st_size), Mapping::Access::read);
  Reader reader({reinterpret_cast<const char*>(mapping.data()), mapping.bytes()});
  return get_job_status(reader);
}

// The sockets of this user's ranks on this host, by job.
std::map<uint64_t, std::vector<std::string>> find_jobs() {
  const std::string marker = fmt::format(" @{}{}-", status_socket_prefix, geteuid());
  std::map<uint64_t, std::vector<std::string>> jobs;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t at = line.find(marker);
    // The flag of a listener; its accepted connections are listed under the same name.
    if (at == std::string::npos || line.find(" 00010000 ") == std::string::npos) continue;
    uint64_t job_id = 0;
    std::from_chars(line.data() + at + marker.size(), line.data() + line.size(), job_id, 16);
    jobs[job_id].push_back(line.substr(at + 2));
  }
  return jobs;
}

// Tries the ranks in turn, since one may be stopped.
JobStatus ask_job(uint64_t job_id, const std::vector<std::string>& sockets, StatusWish wish) {
  std::vector<Descriptor> connections;
  std::vector<pollfd> events;
  const size_t count = std::min(sockets.size(), most_ranks_asked);
  for (size_t i = 0; i < count; ++i) {
    // Anyone can take a name, so the listener's user is checked too.
    if (Descriptor socket = dial_name(sockets[i]); socket && peer_of(socket).uid == geteuid()) {
      send_with(socket, std::string(1, static_cast<char>(wish)), -1);
      events.push_back({socket.get(), POLLIN, 0});
      connections.push_back(std::move(socket));
    }
    if (events.empty()) continue;
    poll(events.data(), events.size(),
         i + 1 == count ? milliseconds_for_the_last_rank : milliseconds_before_the_next_rank);
    for (const pollfd& event : events) {
      if (const Descriptor file = event.revents != 0 ? receive_file(event.fd) : Descriptor()) return read_answer(file);
    }
    std::erase_if(events, [](const pollfd& event) { return event.revents != 0; });
  }
  fail(TUTTI_ERROR_TIMEOUT, "no rank of job {:016x} on this host answers. They are stopped, or have just ended.",
       job_id);
}

}  // namespace

Answers ask_jobs(std::string_view prefix, StatusWish wish) {
  Answers answers;
  for (const auto& [job_id, sockets] : find_jobs()) {
    try {
      if (fmt::format("{:016x}", job_id).starts_with(prefix)) answers.jobs.push_back(ask_job(job_id, sockets, wish));
    } catch (const Error& error) {
      answers.problems.emplace_back(error.what());
    }
  }
  return answers;
}

}  // namespace tutti::status
